// A quantized cache of 32 layers is shifted layer by layer: cast to F32, rope, copy back. Only one layer is
// in F32 at a time, so the compute buffer must hold about one layer, not all.
#include "case.h"

int main(void) {
    enum { LAYERS = 32, HEAD = 128, HEADS = 8, CELLS = 8192 };
    struct ggml_context * model = context(1, true), * ctx = context(4, true);
    tensor * shift = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, CELLS);
    ggml_set_input(shift);
    struct ggml_cgraph * g = ggml_new_graph(ctx);
    for (int i = 0; i < LAYERS; i++) {
        tensor * k = ggml_new_tensor_3d(model, GGML_TYPE_Q8_0, HEAD, HEADS, CELLS);
        ggml_build_forward_expand(g, ggml_cpy(ctx, ggml_rope(ctx, ggml_cast(ctx, k, GGML_TYPE_F32), shift, HEAD, 0), k));
    }
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_buffer_t cache = ggml_backend_alloc_ctx_tensors(model, cpu);
    ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, NULL, 1, 2048, false, true);
    if (!ggml_backend_sched_reserve(sched, g)) FAIL("got a failed reservation, want success");
    double got = ggml_backend_sched_get_buffer_size(sched, cpu) / 1048576.0, one = 4.0 * HEAD * HEADS * CELLS / 1048576;
    if (got > 2.5 * one) FAIL("alloc_cast_peak: got a compute buffer of %.0f MiB, want about %.0f", got, one);
    ggml_backend_sched_free(sched), ggml_backend_buffer_free(cache), ggml_backend_free(cpu), ggml_free(ctx), ggml_free(model);
}
