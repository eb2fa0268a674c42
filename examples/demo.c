// A tour of the C interface: tensors, views, a copy, and a matrix product with quantized weights.
// `make demo` builds and runs it. Shapes list the fastest dimension first, so [4, 3] is three rows of four.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ggml-cpu.h"
#include "ggml.h"

// Ops only record nodes. This computes `result` and everything that it depends on.
static void compute(struct ggml_context * ctx, struct ggml_tensor * result) {
    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    GGML_ASSERT(ggml_graph_compute_with_ctx(ctx, graph, 2) == GGML_STATUS_SUCCESS);
}

static void print_matrix(const char * title, const struct ggml_tensor * matrix) {
    printf("\n%s: %s [%d, %d]\n", title, ggml_type_name(matrix->type), (int)matrix->ne[0], (int)matrix->ne[1]);
    for (int row = 0; row < matrix->ne[1]; row++) {
        for (int column = 0; column < matrix->ne[0]; column++) {
            printf("%5g", ggml_get_f32_nd(matrix, column, row, 0, 0));
        }
        printf("\n");
    }
}

static void views_and_copies(struct ggml_context * ctx) {
    struct ggml_tensor * matrix = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 3);
    for (int i = 0; i < 12; i++) {
        ggml_set_f32_1d(matrix, i, (float)i);
    }
    print_matrix("A matrix", matrix);

    // A view shares its source's memory. This one keeps the row stride, and starts one element in.
    struct ggml_tensor * middle = ggml_view_2d(ctx, matrix, 2, 3, matrix->nb[1], matrix->nb[0]);
    print_matrix("A view of its middle columns", middle);

    struct ggml_tensor * copy = ggml_cpy(ctx, ggml_transpose(ctx, middle), ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 3, 2));
    compute(ctx, copy);
    print_matrix("That view, transposed and copied to half precision", copy);
}

// Multiplies by the same weights in F32 and in Q4_0, and returns the relative difference of the products.
static double quantized_product(struct ggml_context * ctx) {
    enum { INPUTS = 512, OUTPUTS = 256, BATCH = 8 };
    struct ggml_tensor * weights = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, INPUTS, OUTPUTS);
    struct ggml_tensor * batch = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, INPUTS, BATCH);
    for (int i = 0; i < INPUTS * OUTPUTS; i++) {
        ggml_set_f32_1d(weights, i, (float)(rand() % 2001 - 1000) / 1000);
    }
    for (int i = 0; i < INPUTS * BATCH; i++) {
        ggml_set_f32_1d(batch, i, (float)(rand() % 2001 - 1000) / 1000);
    }

    struct ggml_tensor * quantized = ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, INPUTS, OUTPUTS);
    ggml_quantize_chunk(quantized->type, ggml_get_data_f32(weights), quantized->data, 0, OUTPUTS, INPUTS, NULL);

    struct ggml_tensor * exact = ggml_mul_mat(ctx, weights, batch);
    struct ggml_tensor * rough = ggml_mul_mat(ctx, quantized, batch);
    compute(ctx, exact);
    compute(ctx, rough);

    double error = 0, size = 0;
    for (int i = 0; i < OUTPUTS * BATCH; i++) {
        error += pow(ggml_get_f32_1d(rough, i) - ggml_get_f32_1d(exact, i), 2);
        size += pow(ggml_get_f32_1d(exact, i), 2);
    }
    printf("\nWeights [%d, %d] take %zu bytes in f32 and %zu in q4_0.\n", INPUTS, OUTPUTS, ggml_nbytes(weights),
           ggml_nbytes(quantized));
    return sqrt(error / size);
}

int main(void) {
    printf("ggml %s (%s)\n", ggml_version(), ggml_commit());
    struct ggml_context * ctx = ggml_init((struct ggml_init_params){ .mem_size = 4 << 20 });
    views_and_copies(ctx);
    const double difference = quantized_product(ctx);
    printf("Their products with a batch differ by %.1f%%.\n", 100 * difference);
    ggml_free(ctx);
    return difference < 0.1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
