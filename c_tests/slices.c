// The examples of docs/tensors.md, and the gradients of slices.

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-rs.h"

static bool holds(struct ggml_context * ctx, struct ggml_tensor * result, const char * expected) {
    char text[256];
    CHECK(compute(ctx, result) == GGML_STATUS_SUCCESS);
    ggml_rs_format_tensor(ggml_rs_flatten(ctx, result), false, text, sizeof text);
    puts(text);
    return strcmp(text, expected) == 0;
}

static struct ggml_tensor * numbers(struct ggml_context * ctx, enum ggml_type type) {
    struct ggml_tensor * matrix = ggml_cast(ctx, counting(ctx, 4, 2), type);
    CHECK(compute(ctx, matrix) == GGML_STATUS_SUCCESS);
    return matrix;
}

static void slices_of(struct ggml_context * ctx, enum ggml_type type) {
    const struct ggml_rs_range odd_columns[] = { { 1, GGML_RS_OMIT, 2 } };
    const struct ggml_rs_range last_row[] = { GGML_RS_ALL, { -1, GGML_RS_OMIT, 1 } };
    const struct ggml_rs_range mirrored[] = { { GGML_RS_OMIT, GGML_RS_OMIT, -1 } };
    struct ggml_tensor * a = numbers(ctx, type), * nine = ggml_new_i32(ctx, 9);

    CHECK(holds(ctx, ggml_rs_slice(ctx, a, 1, odd_columns), "[1 3 5 7]"));
    CHECK(holds(ctx, ggml_rs_slice(ctx, a, 2, last_row), "[4 5 6 7]"));
    CHECK(holds(ctx, ggml_rs_slice(ctx, a, 1, mirrored), "[3 2 1 0 7 6 5 4]"));
    CHECK(holds(ctx, ggml_rs_set_slice(ctx, a, 1, odd_columns, nine), "[0 9 2 9 4 9 6 9]"));
    CHECK(ggml_get_i32_1d(a, 1) == 1);
    struct ggml_tensor * changed = ggml_rs_set_slice_inplace(ctx, a, 2, last_row, nine);
    CHECK(changed->data == a->data && holds(ctx, changed, "[0 1 2 3 9 9 9 9]"));
}

// Clears the row whose sum is largest, without leaving the graph.
static void a_computed_position(struct ggml_context * ctx) {
    struct ggml_tensor * a = counting(ctx, 4, 2);
    struct ggml_tensor * position = ggml_argmax(ctx, ggml_rs_flatten(ctx, ggml_sum_rows(ctx, a)));
    struct ggml_tensor * zeros = ggml_fill(ctx, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4), 0);
    CHECK(holds(ctx, ggml_set_rows(ctx, a, zeros, position), "[0. 1. 2. 3. 0. 0. 0. 0.]"));
}

// The allocator reuses the memory of the views and of the in-place nodes that these gradients are made of.
static void gradients_through_the_allocator(struct ggml_context * data) {
    const struct ggml_rs_range odd[] = { { 1, GGML_RS_OMIT, 2 } }, even_backwards[] = { { -2, GGML_RS_OMIT, -2 } };
    struct ggml_tensor * x = counting(data, 4, 2);
    ggml_set_param(x);
    struct ggml_context * ctx = ggml_rs_init_growing(true);
    struct ggml_tensor * y = ggml_scale(ctx, x, 1);
    y = ggml_rs_set_slice(ctx, y, 1, odd, ggml_scale(ctx, ggml_rs_slice(ctx, y, 1, even_backwards), 2));
    struct ggml_tensor * loss = ggml_sum(ctx, ggml_sqr(ctx, y));
    ggml_set_loss(loss);
    struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, 128, true);
    ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(ctx, graph, NULL);

    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    CHECK(ggml_gallocr_alloc_graph(allocator, graph));
    ggml_graph_reset(graph);
    CHECK(ggml_graph_compute_with_ctx(ctx, graph, 2) == GGML_STATUS_SUCCESS);
    for (int i = 0; i < 8; i++) {
        CHECK(ggml_get_f32_1d(ggml_graph_get_grad(graph, x), i) == (i % 2 ? 0 : 10 * i));
    }
    ggml_gallocr_free(allocator);
    ggml_free(ctx);
}

int main(void) {
    struct ggml_context * ctx = new_context();
    const enum ggml_type types[] = { GGML_TYPE_I8, GGML_TYPE_I16, GGML_TYPE_I32, GGML_TYPE_I64 };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        slices_of(ctx, types[i]);
    }
    a_computed_position(ctx);
    gradients_through_the_allocator(ctx);
    ggml_free(ctx);
}
