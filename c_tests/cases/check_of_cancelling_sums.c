// Large terms that cancel leave an error that is large beside their sum. GGML_RS_CHECK must not take that for a fault.
#include "case.h"

int main(void) {
    enum { DEPTH = 4096, ROWS = 64, COLUMNS = 40 };
    putenv("GGML_RS_CHECK=1");
    struct ggml_context * ctx = context(8, false);
    tensor * weights = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, DEPTH, ROWS), * x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, DEPTH, COLUMNS);
    for (int i = 0; i < DEPTH * COLUMNS; i++) ((float *) x->data)[i] = 1000 + next();
    for (float * row = weights->data; row < (float *) weights->data + DEPTH * ROWS; row += DEPTH) {
        for (int i = 0; i < DEPTH / 2; i++) row[i] = next(), row[DEPTH / 2 + i] = -row[i];
    }
    compute(ctx, ggml_mul_mat(ctx, weights, x), 1);
    ggml_free(ctx);
}
