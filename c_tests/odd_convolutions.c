// Odd calls that upstream accepts: an empty kernel, and planes that do not make up a whole volume.

#include "check.h"
#include "ggml-rs.h"

int main(void) {
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * planes = ggml_reshape_4d(ctx, counting(ctx, 8, 3), 2, 2, 2, 3);

    struct ggml_tensor * empty = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 0, 1, 1, 3);
    struct ggml_tensor * sums = ggml_conv_3d_direct(ctx, empty, planes, 1, 1, 1, 0, 0, 0, 1, 1, 1, 3, 1, 1);
    ggml_set_f32(sums, 7);
    CHECK(compute(ctx, sums) == GGML_STATUS_SUCCESS && ggml_nelements(sums) == 12);
    for (int i = 0; i < 12; i++) {
        CHECK(ggml_get_f32_1d(sums, i) == 0);
    }

    // One patch covers a volume of two channels, and the third plane is left out.
    struct ggml_tensor * kernel = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 2, 2, 2, 2);
    struct ggml_tensor * patch = ggml_im2col_3d(ctx, kernel, planes, 2, 1, 1, 1, 0, 0, 0, 1, 1, 1, GGML_TYPE_F32);
    CHECK(compute(ctx, patch) == GGML_STATUS_SUCCESS && ggml_nelements(patch) == 16);
    for (int i = 0; i < 16; i++) {
        CHECK(ggml_get_f32_1d(patch, i) == (float)i);
    }

    // Their gradients are refused.
    ggml_rs_set_recoverable(true);
    ggml_set_param(planes->view_src);
    struct ggml_tensor * results[] = { sums, patch };
    for (int i = 0; i < 2; i++) {
        struct ggml_tensor * loss = ggml_sum(ctx, results[i]);
        struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, 64, true);
        ggml_set_loss(loss);
        ggml_build_forward_expand(graph, loss);
        ggml_rs_clear_error();
        ggml_build_backward_expand(ctx, graph, NULL);
        puts(ggml_rs_last_error_message());
        CHECK(ggml_rs_last_error() != GGML_RS_ERROR_NONE);
    }
    ggml_free(ctx);
    return 0;
}
