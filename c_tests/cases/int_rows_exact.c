// Ops that only move data keep integers above 2^24 exact, also between I32 and I64.
#include "case.h"

int main(void) {
    const int value = 16777217;
    struct ggml_context * ctx = context(16, false);
    tensor * a = ggml_set_i32(ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 4, 2), value), * ids = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 2);
    ggml_set_i32_1d(ids, 0, 1); ggml_set_i32_1d(ids, 1, 0);
#define LIKE(type) ggml_new_tensor_2d(ctx, type, 4, 2)
#define CHECK(call) { tensor * y = call; compute(ctx, y, 1); long got = y->type == GGML_TYPE_I64 ? *(int64_t *) y->data : *(int *) y->data; \
        if (got != value) FAIL("int_rows_exact: %s: got %ld, want %d", #call, got, value); }
    CHECK(ggml_get_rows(ctx, a, ids))
    CHECK(ggml_concat(ctx, a, a, 0))
    CHECK(ggml_repeat_4d(ctx, a, 8, 2, 1, 1))
    CHECK(ggml_cont(ctx, ggml_transpose(ctx, a)))
    CHECK(ggml_cast(ctx, a, GGML_TYPE_I64))
    CHECK(ggml_roll(ctx, a, 1, 0, 0, 0))
    CHECK(ggml_pad(ctx, a, 1, 0, 0, 0))
    CHECK(ggml_set_rows(ctx, LIKE(GGML_TYPE_I32), a, ids))
    CHECK(ggml_set_2d(ctx, LIKE(GGML_TYPE_I64), a, 32, 0))
    CHECK(ggml_set_rows(ctx, LIKE(GGML_TYPE_I64), a, ids))
    ggml_free(ctx);
    return 0;
}
