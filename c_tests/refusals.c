// Each kind of mistake, in the recoverable mode: its code, the facts in its message, and a library that works afterwards.

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-opt.h"
#include "ggml-rs.h"
#include "gguf.h"

static struct ggml_context * ctx;

// Each fact is a part of the message, and ends at a '|'.
static void expect(const char * call, enum ggml_rs_error kind, const char * facts) {
    const char * message = ggml_rs_last_error_message();
    printf("%s\n    %d %s\n", call, (int)ggml_rs_last_error(), message);
    CHECK(ggml_rs_last_error() == kind);
    for (char fact[64]; *facts; facts += strlen(fact), facts += *facts == '|') {
        snprintf(fact, sizeof fact, "%.*s", (int)strcspn(facts, "|"), facts);
        CHECK(strstr(message, fact));
    }
    ggml_rs_clear_error();
    struct ggml_tensor * good = ggml_sum(ctx, counting(ctx, 3, 2));
    CHECK(compute(ctx, good) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(good, 0) == 15 && !ggml_rs_last_error());
}

// `outcome` is a condition on the call's return value.
#define REFUSED(outcome, kind, facts) do { CHECK(outcome); expect(#outcome, GGML_RS_ERROR_##kind, facts); } while (0)
#define NO_TENSOR(call, kind, facts) REFUSED(ggml_rs_is_failed(call), kind, facts)
#define NO_RESULT(call, kind, facts) REFUSED(compute(ctx, call) == GGML_STATUS_FAILED, kind, facts)
#define NO_EFFECT(call, kind, facts) REFUSED(((call), true), kind, facts)

static struct ggml_tensor * matrix(int columns, int rows) {
    return counting(ctx, columns, rows);
}

static void tensors(void) {
    NO_TENSOR(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 5, -37), INVALID_ARGUMENT, "-37");
    NO_TENSOR(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1ll << 31, 1ll << 31), INVALID_ARGUMENT, "overflows");
    NO_TENSOR(ggml_new_tensor_1d(ctx, (enum ggml_type)77, 32), INVALID_ARGUMENT, "77|type");
    NO_TENSOR(ggml_new_tensor_1d(ctx, GGML_TYPE_Q4_0, 53), INVALID_ARGUMENT, "53|32");
    NO_TENSOR(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1 << 30), OUT_OF_MEMORY, "context|33554432");
    NO_TENSOR(ggml_view_1d(ctx, matrix(37, 1), 53, 0), OUT_OF_RANGE, "212|148");
    NO_TENSOR(ggml_view_1d(ctx, matrix(37, 1), 8, (size_t)-16), OUT_OF_RANGE, "-16");
    NO_EFFECT(ggml_set_f32_1d(matrix(37, 1), 53, 2), OUT_OF_RANGE, "53|37");
    NO_EFFECT(ggml_set_param(ggml_sqr(ctx, matrix(2, 2))), INVALID_ARGUMENT, "leaf");
    REFUSED(!ggml_init((struct ggml_init_params){ .mem_size = 1ull << 60 }), OUT_OF_MEMORY, "ggml_init");
}

static void operands(void) {
    const struct ggml_rs_range still[] = { { 0, 2, 0 } }, two[] = { { 0, 2, 1 } };
    NO_TENSOR(ggml_add(ctx, matrix(53, 2), matrix(37, 2)), INVALID_ARGUMENT, "ggml_add|53|37");
    NO_TENSOR(ggml_add(ctx, matrix(8, 1), ggml_get_tensor(ctx, "misspelt")), INVALID_ARGUMENT, "operand 2|NULL");
    NO_TENSOR(ggml_mul_mat(ctx, matrix(53, 2), matrix(37, 2)), INVALID_ARGUMENT, "ggml_mul_mat|53|37");
    NO_TENSOR(ggml_concat(ctx, matrix(53, 2), matrix(37, 2), 1), INVALID_ARGUMENT, "53|37");
    NO_TENSOR(ggml_reshape_2d(ctx, matrix(53, 1), 37, 2), INVALID_ARGUMENT, "53|74");
    NO_TENSOR(ggml_permute(ctx, matrix(2, 2), 0, 1, 1, 3), INVALID_ARGUMENT, "[0, 1, 1, 3]");
    NO_TENSOR(ggml_sqrt(ctx, ggml_new_i32(ctx, 4)), INVALID_ARGUMENT, "i32|ggml_cast");
    NO_TENSOR(ggml_conv_1d(ctx, matrix(3, 2), matrix(9, 2), 0, 0, 1), INVALID_ARGUMENT, "stride");
    NO_TENSOR(ggml_rs_slice(ctx, matrix(4, 2), 1, still), INVALID_ARGUMENT, "dimension 0|step");
    NO_TENSOR(ggml_rs_slice(ctx, ggml_new_tensor_1d(ctx, GGML_TYPE_Q4_0, 64), 1, two), UNSUPPORTED, "blocks of 32");
    NO_TENSOR(ggml_rs_set_slice(ctx, matrix(4, 2), 1, two, matrix(3, 1)), INVALID_ARGUMENT, "[3]|[2, 2, 1, 1]");
}

static void computing(void) {
    struct ggml_tensor * index = ggml_new_i32(ctx, 53);
    NO_RESULT(ggml_get_rows(ctx, matrix(8, 37), index), OUT_OF_RANGE, "GET_ROWS|53|37");
    NO_RESULT(ggml_set_rows(ctx, matrix(8, 37), matrix(8, 1), index), OUT_OF_RANGE, "SET_ROWS|53|37");
    NO_RESULT(ggml_add_id(ctx, matrix(8, 1), matrix(8, 37), index), OUT_OF_RANGE, "ADD_ID|53|37");
    NO_RESULT(ggml_mul_mat_id(ctx, ggml_reshape_3d(ctx, matrix(8, 37), 8, 1, 37), matrix(8, 1), index), OUT_OF_RANGE, "53|37");

    // Enough rows that a worker meets the last one.
    struct ggml_tensor * indices = ggml_set_zero(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 2000));
    ggml_set_i32_1d(indices, 1999, -5);
    NO_RESULT(ggml_get_rows(ctx, matrix(256, 37), indices), OUT_OF_RANGE, "-5|37");

    ggml_set_no_alloc(ctx, true);
    struct ggml_tensor * weights = ggml_set_name(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8), "weights");
    ggml_set_no_alloc(ctx, false);
    NO_RESULT(ggml_sqr(ctx, weights), INVALID_ARGUMENT, "weights|no data");

    struct ggml_cplan plan = { .work_size = 1024, .n_threads = 1 };
    REFUSED(ggml_graph_compute(graph_of(ctx, index), &plan) == GGML_STATUS_FAILED, INVALID_ARGUMENT, "work");
}

static void graphs(void) {
    struct ggml_cgraph * small = ggml_new_graph_custom(ctx, 1, false);
    NO_EFFECT(ggml_build_forward_expand(small, ggml_neg(ctx, ggml_neg(ctx, matrix(2, 1)))), OUT_OF_MEMORY, "graph|1");
    REFUSED(ggml_graph_compute_with_ctx(ctx, small, 1) == GGML_STATUS_FAILED, EARLIER_FAILURE, "earlier");
    NO_TENSOR(ggml_graph_node(ggml_new_graph(ctx), 3), OUT_OF_RANGE, "node 3");
    NO_EFFECT(ggml_build_backward_expand(ctx, ggml_new_graph(ctx), NULL), INVALID_ARGUMENT, "room for gradients");

    struct ggml_tensor * x = matrix(1, 1);
    ggml_set_param(x);
    struct ggml_tensor * loss = ggml_sum(ctx, ggml_rwkv_wkv7(ctx, x, x, x, x, x, x, x));
    ggml_set_loss(loss);
    struct ggml_cgraph * recurrent = ggml_new_graph_custom(ctx, 16, true);
    ggml_build_forward_expand(recurrent, loss);
    NO_EFFECT(ggml_build_backward_expand(ctx, recurrent, NULL), UNSUPPORTED, "RWKV_WKV7|no gradient");
}

static void backends(void) {
    static float values[53];
    struct ggml_context * placed = ggml_rs_init_growing(true);
    struct ggml_tensor * a = ggml_new_tensor_1d(placed, GGML_TYPE_F32, 37);
    NO_EFFECT(ggml_backend_tensor_set(a, values, 0, 4), INVALID_ARGUMENT, "ggml_backend_tensor_set");
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(placed, ggml_backend_cpu_buffer_type());
    NO_EFFECT(ggml_backend_tensor_set(a, values, 0, sizeof values), OUT_OF_RANGE, "212|148");
    NO_EFFECT(ggml_backend_tensor_get(a, values, 148, 4), OUT_OF_RANGE, "148");
    NO_EFFECT(ggml_backend_tensor_copy(matrix(2, 2), a), INVALID_ARGUMENT, "37");
    REFUSED(!ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 1ull << 60), OUT_OF_MEMORY, "1152921504606846976");
    REFUSED(ggml_backend_graph_compute(NULL, graph_of(ctx, a)) == GGML_STATUS_FAILED, INVALID_ARGUMENT, "NULL");
    REFUSED(!ggml_backend_sched_new(NULL, NULL, 0, 16, false, false), INVALID_ARGUMENT, "backend");
    REFUSED(!ggml_backend_dev_get(99), OUT_OF_RANGE, "99");
    REFUSED(!ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 4, 1, -3, 1), INVALID_ARGUMENT, "-3");
    REFUSED(!ggml_quantize_chunk(GGML_TYPE_Q4_0, values, values, 0, 1, 53, NULL), INVALID_ARGUMENT, "53|32");
    ggml_backend_buffer_free(buffer);
    ggml_free(placed);
}

static void files(void) {
    const struct gguf_init_params keys_only = { 0 };
    const char page[] = "<!DOCTYPE html><html></html>";
    REFUSED(!gguf_init_from_file("missing.gguf", keys_only), IO, "missing.gguf");
#ifdef _WIN32
    REFUSED(!gguf_init_from_file(".", keys_only), IO, "denied");
#else
    REFUSED(!gguf_init_from_file(".", keys_only), IO, "directory");
#endif
    REFUSED(!gguf_init_from_buffer(page, sizeof page, keys_only), BAD_FILE, "HTML");
    REFUSED(!gguf_init_from_buffer("GGUF\3\0\0\0\1", 9, keys_only), BAD_FILE, "header");
    REFUSED(!ggml_rs_load_safetensors("missing.safetensors", NULL, NULL, NULL).ctx, IO, "missing.safetensors");

    struct gguf_context * file = gguf_init_empty();
    gguf_set_val_str(file, "demo.title", "tiny");
    gguf_add_tensor(file, ggml_set_name(matrix(2, 2), "twice"));
    REFUSED(gguf_get_val_u32(file, 0) == 0, INVALID_ARGUMENT, "demo.title|str|u32");
    REFUSED(gguf_get_val_u32(file, gguf_find_key(file, "absent")) == 0, OUT_OF_RANGE, "-1");
    NO_EFFECT(gguf_set_val_u32(file, GGUF_KEY_GENERAL_ALIGNMENT, 37), INVALID_ARGUMENT, "power of two|37");
    NO_EFFECT(gguf_add_tensor(file, ggml_get_tensor(ctx, "twice")), INVALID_ARGUMENT, "duplicate|twice");
    REFUSED(!gguf_write_to_file(file, "missing/model.gguf", false), IO, "missing/model.gguf");
    gguf_free(file);
}

int main(void) {
    ggml_rs_set_recoverable(true);
    ctx = new_context();
    tensors();
    operands();
    computing();
    graphs();
    backends();
    files();
    ggml_free(ctx);
}
