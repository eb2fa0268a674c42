// Unfused attention must agree with fused attention on a padding query that sees no key: weights of zero.
#include "case.h"

int main(void) {
    struct ggml_context * ctx = context(4, false);
    tensor * scores = ggml_set_f32(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 8, 2), 1), * mask = ggml_dup_tensor(ctx, scores);
    for (int i = 0; i < 16; i++) ggml_set_f32_1d(mask, i, i < 8 ? 0 : -INFINITY);
    tensor * y = ggml_soft_max_ext(ctx, scores, mask, 1, 0);
    compute(ctx, y, 1);
    for (int i = 0; i < 16; i++) {
        double got = ggml_get_f32_1d(y, i), want = i < 8 ? 0.125 : 0;
        if (got != want) FAIL("softmax_masked_row: element %d: got %g, want %g", i, got, want);
    }
    ggml_free(ctx);
    return 0;
}
