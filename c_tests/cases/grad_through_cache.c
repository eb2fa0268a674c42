// A parameter's product is written into a cache, and later nodes read the cache, as transformers do.
// The gradient includes that path, or a warning is logged. It is not refused: llama.cpp's fine-tuning does this knowingly.
#include "case.h"

static bool warned;
static void on_log(enum ggml_log_level level, const char * text, void * data) { warned |= level == GGML_LOG_LEVEL_WARN; }

int main(void) {
    ggml_log_set(on_log, NULL);
    struct ggml_context * ctx = context(16, false);
    tensor * w = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 1), * cache = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 8);
    tensor * slot = ggml_new_tensor_1d(ctx, GGML_TYPE_I64, 1);
    ggml_set_f32(w, 2); ggml_set_zero(cache); *(int64_t *) slot->data = 0;
    ggml_set_param(w);
    struct ggml_cgraph * g = ggml_new_graph_custom(ctx, 256, true);
    ggml_build_forward_expand(g, ggml_set_rows(ctx, cache, ggml_scale(ctx, w, 3), slot));
    tensor * loss = ggml_sum(ctx, ggml_mul(ctx, ggml_view_2d(ctx, cache, 4, 1, cache->nb[1], 0), w)); // sum of 3 w^2
    ggml_set_loss(loss);
    ggml_build_forward_expand(g, loss);
    ggml_build_backward_expand(ctx, g, NULL);
    ggml_graph_reset(g);
    ggml_graph_compute_with_ctx(ctx, g, 1);
    tensor * grad = ggml_graph_get_grad(g, w);
    double got = grad ? ggml_get_f32_1d(grad, 0) : 0;
    if (got != 12 && !warned) FAIL("grad_through_cache: loss %g, got a gradient of %g, want 12 or a warning", ggml_get_f32_1d(loss, 0), got);
    ggml_free(ctx);
    return 0;
}
