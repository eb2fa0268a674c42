// The hand-written macros of ggml.h. The runner also compiles this file as C++.

#include "check.h"

GGML_DEPRECATED(GGML_API int never_called(const char * GGML_RESTRICT text), "only declared");

static int64_t sum_of_locals(const struct ggml_tensor * dst, const struct ggml_tensor * src0, const struct ggml_tensor * src1,
                             const struct ggml_tensor * src2) {
    GGML_TENSOR_TERNARY_OP_LOCALS
    return ne0 + 10 * ne01 + 100 * (int64_t)nb11 + ne23 + (int64_t)nb20;
}

int main(void) {
    struct ggml_context * ctx = new_context();
    CHECK(sum_of_locals(counting(ctx, 1, 9), counting(ctx, 9, 2), counting(ctx, 2, 9), NULL) == 821);
    CHECK(GGML_PAD(17, 16) == 32 && GGML_PAD(32, 16) == 32);
    CHECK(ggml_tensor_overhead() == GGML_TENSOR_SIZE + 32);
    CHECK(strcmp(ggml_get_name(ggml_format_name(counting(ctx, 1, 1), "%s.%d", "layer", 3)), "layer.3") == 0);

    int unused;
    GGML_UNUSED_VARS(unused);
    if (!ctx) {
        GGML_UNREACHABLE();
    }
    ggml_free(ctx);
}
