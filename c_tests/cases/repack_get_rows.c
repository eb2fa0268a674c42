// llama.cpp places a weight by asking about a product with it. Some models then also take rows of it.
#include "case.h"

int main(void) {
    enum { K = 256, ROWS = 64 };
    struct ggml_context * model = context(1, true), * ctx = context(1, true);
    tensor * w = ggml_new_tensor_2d(model, GGML_TYPE_Q4_0, K, ROWS);
    w->buffer = ggml_backend_buft_alloc_buffer(repack_type(), 0);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    bool repacks = ggml_backend_supports_op(cpu, ggml_mul_mat(ctx, w, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, K, 512)));
    ggml_backend_buffer_free(w->buffer);
    w->buffer = NULL;
    ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors_from_buft(model, repacks ? repack_type() : ggml_backend_cpu_buffer_type()),
                                  GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    static float values[K * ROWS];
    static char  blocks[K * ROWS * 2];
    for (int i = 0; i < K * ROWS; i++) values[i] = next();
    ggml_backend_tensor_set(w, blocks, 0, ggml_quantize_chunk(w->type, values, blocks, 0, ROWS, K, NULL));
    ggml_get_type_traits(w->type)->to_float(blocks, values, K * ROWS);

    tensor * id = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 1), * y = ggml_get_rows(ctx, w, id);
    ggml_set_input(id);
    struct ggml_cgraph * g = graph_of(ctx, y);
    ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, NULL, 1, 2048, false, true);
    if (!ggml_backend_sched_alloc_graph(sched, g)) FAIL("repack_get_rows: got no allocation");
    ggml_set_i32(id, 19);
    if (ggml_backend_sched_graph_compute(sched, g) || memcmp(y->data, values + 19 * K, ggml_nbytes(y))) FAIL("repack_get_rows: got other values than the weight's");
    ggml_backend_sched_free(sched), ggml_backend_buffer_free(w->buffer), ggml_backend_free(cpu), ggml_free(ctx), ggml_free(model);
}
