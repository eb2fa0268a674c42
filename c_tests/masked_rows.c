// What a mask hides has no effect on a result, even if that is a whole row or holds NaN.

#include <math.h>

#include "check.h"

static struct ggml_tensor * pair(struct ggml_context * ctx, float first, float second) {
    struct ggml_tensor * row = counting(ctx, 2, 1);
    ggml_set_f32_1d(row, 0, first);
    ggml_set_f32_1d(row, 1, second);
    return row;
}

static bool gives(struct ggml_context * ctx, struct ggml_tensor * row, float first, float second) {
    return compute(ctx, row) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(row, 0) == first && ggml_get_f32_1d(row, 1) == second;
}

int main(void) {
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * padding = pair(ctx, -INFINITY, -INFINITY), * hides_second = pair(ctx, 0, -INFINITY);
    struct ggml_tensor * unwritten = pair(ctx, 3, NAN), * one = ggml_new_f32(ctx, 1);
    CHECK(gives(ctx, ggml_soft_max(ctx, padding), 0, 0));
    CHECK(gives(ctx, ggml_soft_max_ext(ctx, unwritten, hides_second, 1, 0), 1, 0));
    CHECK(gives(ctx, ggml_cross_entropy_loss_back(ctx, one, padding, pair(ctx, 0, 0)), 0, 0));
    struct ggml_tensor * keys = ggml_reshape_3d(ctx, unwritten, 1, 1, 2);
    CHECK(gives(ctx, ggml_lightning_indexer(ctx, one, keys, one, hides_second), 3, -INFINITY));
    ggml_free(ctx);
}
