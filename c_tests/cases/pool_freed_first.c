// A program frees a pool that its backend still names, and then gives the backend another.
#include "case.h"

int main(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    struct ggml_context * ctx = context(4, false);
    tensor * y = ggml_scale(ctx, ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 100000), 3), 2);
    for (int round = 0; round < 3; round++) {
        struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
        struct ggml_threadpool *      pool   = ggml_threadpool_new(&params);
        ggml_backend_cpu_set_threadpool(cpu, pool);
        ggml_backend_graph_compute(cpu, graph_of(ctx, ggml_set_f32(y, 0)));
        if (ggml_get_f32_1d(y, 99999) != 6) FAIL("pool_freed_first: got %g, want 6", ggml_get_f32_1d(y, 99999));
        ggml_threadpool_free(pool);
    }
    ggml_backend_free(cpu), ggml_free(ctx);
}
