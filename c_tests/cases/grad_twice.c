// A backward graph that the graph allocator has placed gives the same gradient each time it is computed.
#include "case.h"

int main(void) {
    struct ggml_context * model = context(1, false), * ctx = context(4, true);
    tensor * w = ggml_set_f32(ggml_new_tensor_1d(model, GGML_TYPE_F32, 4), 3);
    ggml_set_param(w);
    tensor * loss = ggml_sum(ctx, ggml_sqr(ctx, ggml_sqr(ctx, w)));
    ggml_set_loss(loss);
    ggml_set_output(loss);
    struct ggml_cgraph * g = ggml_new_graph_custom(ctx, 64, true);
    ggml_build_forward_expand(g, loss);
    ggml_build_backward_expand(ctx, g, NULL);
    tensor * slope = ggml_graph_get_grad(g, w);
    ggml_set_output(slope);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    ggml_gallocr_alloc_graph(allocator, g);
    ggml_graph_reset(g);
    for (int run = 1; run <= 3; run++) {
        ggml_graph_compute_with_ctx(model, g, 1);
        if (ggml_get_f32_1d(slope, 0) != 108) FAIL("grad_twice: run %d: got %g, want 108", run, ggml_get_f32_1d(slope, 0));
    }
    ggml_gallocr_free(allocator);
    ggml_free(ctx), ggml_free(model);
}
