// What the test programs share. Each compiles as C11 or C++17, and fails by its exit status.

#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-cpu.h"
#include "ggml.h"

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
            exit(EXIT_FAILURE); \
        } \
    } while (0)

static inline struct ggml_context * new_context(void) {
    const struct ggml_init_params params = { 32 << 20, NULL, false };
    return ggml_init(params);
}

// An F32 matrix that holds 0, 1, 2 and so on.
static inline struct ggml_tensor * counting(struct ggml_context * ctx, int columns, int rows) {
    struct ggml_tensor * matrix = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, columns, rows);
    float * values = ggml_get_data_f32(matrix);
    for (int i = 0; i < columns * rows; i++) {
        values[i] = (float)i;
    }
    return matrix;
}

static inline struct ggml_cgraph * graph_of(struct ggml_context * ctx, struct ggml_tensor * result) {
    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    return graph;
}

static inline enum ggml_status compute(struct ggml_context * ctx, struct ggml_tensor * result) {
    return ggml_graph_compute_with_ctx(ctx, graph_of(ctx, result), 2);
}

// Whether a graph that is large enough to need the worker threads gives the right answer.
static inline bool threads_work(void) {
    enum { SIDE = 512 };
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * flipped = ggml_cont(ctx, ggml_transpose(ctx, counting(ctx, SIDE, SIDE)));
    bool right = compute(ctx, flipped) == GGML_STATUS_SUCCESS;
    const float * values = ggml_get_data_f32(flipped);
    for (int i = 0; i < SIDE * SIDE; i++) {
        right = right && values[i] == (float)(i % SIDE * SIDE + i / SIDE);
    }
    ggml_free(ctx);
    return right;
}
