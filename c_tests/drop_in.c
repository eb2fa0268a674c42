// Calls that are odd, but that upstream serves correctly.

#include <math.h>

#include "check.h"

static void elements(struct ggml_context * ctx) {
    int64_t end[4];
    ggml_unravel_index(counting(ctx, 3, 2), 6, &end[0], &end[1], &end[2], &end[3]);
    CHECK(end[0] == 0 && end[1] == 0 && end[2] == 0 && end[3] == 1);
    CHECK(ggml_get_f32_nd(counting(ctx, 3, 2), -1, 1, 0, 0) == 2);
    struct ggml_tensor * integer = ggml_new_i32(ctx, 7);
    CHECK((void *)ggml_get_data_f32(integer) == integer->data);
}

static float first(struct ggml_context * ctx, struct ggml_tensor * result) {
    CHECK(compute(ctx, result) == GGML_STATUS_SUCCESS);
    return ggml_get_f32_1d(result, 0);
}

static void operands_with_room_to_spare(struct ggml_context * ctx) {
    struct ggml_tensor * zero = counting(ctx, 1, 1), * two_keys = ggml_set_zero(counting(ctx, 1, 2));
    CHECK(first(ctx, ggml_flash_attn_ext(ctx, zero, two_keys, counting(ctx, 1, 5), NULL, 1, 0, 0)) == 0.5f);

    struct ggml_tensor * weights = ggml_soft_max(ctx, zero);
    ggml_soft_max_add_sinks(weights, counting(ctx, 1, 3));
    CHECK(first(ctx, weights) == 0.5f);
}

static void write_five(struct ggml_tensor * dst, int ith, int nth, void * data) {
    (void)nth, (void)data;
    if (ith == 0) {
        ggml_set_f32(dst, 5);
    }
}

static void settings(struct ggml_context * ctx) {
    ggml_set_output(NULL);
    CHECK(first(ctx, ggml_custom_4d(ctx, GGML_TYPE_F32, 1, 1, 1, 1, NULL, 0, write_five, 0, NULL)) == 5);
    CHECK(fabsf(first(ctx, ggml_group_norm(ctx, counting(ctx, 2, 1), 1, -0.1875f)) + 2) < 1e-6f);
    struct ggml_tensor * wide = ggml_interpolate(ctx, ggml_new_f32(ctx, 3), 2, 1, 1, 1, GGML_SCALE_MODE_NEAREST | 1 << 12);
    CHECK(first(ctx, wide) == 3);
}

int main(void) {
    struct ggml_context * ctx = new_context();
    elements(ctx);
    operands_with_room_to_spare(ctx);
    settings(ctx);
    ggml_free(ctx);
}
