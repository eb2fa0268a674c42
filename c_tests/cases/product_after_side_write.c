// An optimizer step writes its moments, which are sources of its node. A later product must see the new values.
#include "case.h"

static bool fill_with_twos(void * input) {
    ggml_set_f32(input, 2);
    return false;
}

int main(void) {
    struct ggml_context * ctx = context(4, false);
    tensor * t[4], * w = ggml_set_f32(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 32, 16), 1), * settings = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 7);
    for (int i = 0; i < 4; i++) t[i] = ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 32), i < 2);
    memcpy(settings->data, (float[]) { 0.1f, 0.5f, 0.5f, 1e-8f, 0, 1, 1 }, ggml_nbytes(settings));
    ggml_set_param(t[0]);
    struct ggml_cgraph * g = graph_of(ctx, ggml_mul_mat(ctx, w, t[2]));
    ggml_build_forward_expand(g, ggml_opt_step_adamw(ctx, t[0], t[1], t[2], t[3], settings));
    tensor * after = ggml_mul_mat(ctx, w, t[2]);
    ggml_build_forward_expand(g, after);
    ggml_graph_compute_with_ctx(ctx, g, 1);
    if (ggml_get_f32_1d(after, 0) != 16) FAIL("product_after_side_write: got %g, want 16", ggml_get_f32_1d(after, 0));

    // So must it see what an abort callback writes between two nodes.
    g = graph_of(ctx, ggml_mul_mat(ctx, w, t[2]));
    ggml_build_forward_expand(g, after);
    struct ggml_cplan plan   = ggml_graph_plan(g, 1, NULL);
    plan.abort_callback      = fill_with_twos;
    plan.abort_callback_data = t[2];
    ggml_graph_compute(g, &plan);
    if (ggml_get_f32_1d(after, 0) != 64) FAIL("product_after_side_write: got %g, want 64", ggml_get_f32_1d(after, 0));
    ggml_free(ctx);
}
