// CUDA and Vulkan accept SILU_BACK and RMS_NORM_BACK with a strided second source and read it as contiguous, and no GPU
// plugin has SIGMOID_BACK. The gradients of ordinary activations must hold neither.
#include "case.h"

int main(void) {
    for (int kind = 0; kind < 5; kind++) {
        struct ggml_context * ctx = context(8, true);
        tensor * x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 64, 8), * half = ggml_view_2d(ctx, x, 32, 8, x->nb[1], 0);
        ggml_set_param(x);
        tensor * ys[] = { ggml_swiglu(ctx, x), ggml_geglu(ctx, x), ggml_gelu(ctx, x), ggml_rms_norm(ctx, half, 1e-5f), ggml_silu(ctx, half) };
        tensor * loss = ggml_sum(ctx, ys[kind]);
        ggml_set_loss(loss);
        struct ggml_cgraph * g = ggml_new_graph_custom(ctx, 512, true);
        ggml_build_forward_expand(g, loss);
        ggml_build_backward_expand(ctx, g, NULL);
        for (int i = 0; i < ggml_graph_n_nodes(g); i++) {
            tensor * node = ggml_graph_node(g, i);
            bool misread = (node->op == GGML_OP_SILU_BACK || node->op == GGML_OP_RMS_NORM_BACK) && !ggml_is_contiguous(node->src[1]);
            if (misread || node->op == GGML_OP_SIGMOID_BACK) FAIL("grad_on_plugins: %s: got such a %s", ggml_op_desc(ys[kind]), ggml_op_name(node->op));
        }
        ggml_free(ctx);
    }
}
