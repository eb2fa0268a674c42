// The limits and building blocks of the cases in misuse.c.

#pragma once

#include <ctype.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml.h"
#include "gguf.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t) 1 << 10)
#define MIB ((size_t) 1 << 20)
#define GIB ((size_t) 1 << 30)

#define TIME_LIMIT_S  10
#define ADDRESS_SPACE (6 * GIB)

// Names inside the scratch directory. None of them may contain a key fact.
#define LOG_FILE   "log"
#define MODEL_FILE "model.gguf"
#define MODEL_DIR  "models"

typedef struct ggml_context context;
typedef struct ggml_cgraph  graph;
typedef struct ggml_tensor  tensor;

// What a case saw. It becomes the exit status, so it avoids the values that a library might pass to exit().
typedef enum { COMPLETED = 40, DECLINED, WRONG, BROKEN } outcome;

// Checks a step of this program, as opposed to a step of the library.
static void require(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        _exit(BROKEN);
    }
}

static void limit(int resource, rlim_t value) {
    struct rlimit now;
    require(getrlimit(resource, &now) == 0, "getrlimit");
    now.rlim_cur = value < now.rlim_max ? value : now.rlim_max;
    require(setrlimit(resource, &now) == 0, "setrlimit");
}

static context *new_context(size_t size) {
    return ggml_init((struct ggml_init_params) { .mem_size = size });
}

static context *new_context_without_data(void) {
    return ggml_init((struct ggml_init_params) { .mem_size = MIB, .no_alloc = true });
}

static float *floats(const tensor *t) {
    return t->data;
}

static tensor *filled(context *ctx, int64_t ne0, int64_t ne1, int64_t ne2, float value) {
    tensor *t = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, ne0, ne1, ne2);
    for (int64_t i = 0; i < ne0 * ne1 * ne2; i++) {
        floats(t)[i] = value;
    }
    return t;
}

// Repeatable values in [-1, 1) whose sums depend on the order of addition.
static tensor *noise(context *ctx, int64_t ne0, int64_t ne1, int64_t ne2, uint32_t seed) {
    tensor *t = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, ne0, ne1, ne2);
    for (int64_t i = 0; i < ne0 * ne1 * ne2; i++) {
        seed = seed * 1664525u + 1013904223u;
        floats(t)[i] = (float) (seed >> 8) / (float) (1 << 23) - 1.0f;
    }
    return t;
}

static tensor *one_index(context *ctx, int32_t index) {
    tensor *t = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 1);
    *(int32_t *) t->data = index;
    return t;
}

static outcome created(const void *object) {
    return object ? COMPLETED : DECLINED;
}

static outcome compute_in(context *ctx, graph *g, tensor *result, int n_threads) {
    if (!g || !result) {
        return DECLINED;
    }
    ggml_build_forward_expand(g, result);
    return ggml_graph_compute_with_ctx(ctx, g, n_threads) == GGML_STATUS_SUCCESS ? COMPLETED : DECLINED;
}

static outcome compute(context *ctx, tensor *result, int n_threads) {
    return compute_in(ctx, ggml_new_graph(ctx), result, n_threads);
}

static outcome all_equal(const tensor *t, float expected) {
    for (int64_t i = 0; i < ggml_nelements(t); i++) {
        if (floats(t)[i] != expected) {
            fprintf(stderr, "%s: element %lld is %g, not %g\n", ggml_op_desc(t), (long long) i, floats(t)[i], expected);
            return WRONG;
        }
    }
    return COMPLETED;
}

static outcome computes_to(context *ctx, tensor *result, int n_threads, float expected) {
    outcome o = compute(ctx, result, n_threads);
    return o == COMPLETED ? all_equal(result, expected) : o;
}

// A small matrix product with an exact answer.
static outcome product(int n_threads, float value) {
    context *ctx = new_context(4 * MIB);
    tensor  *ab  = ggml_mul_mat(ctx, filled(ctx, 64, 48, 1, value), filled(ctx, 64, 40, 1, 2));
    outcome  o   = computes_to(ctx, ggml_scale(ctx, ab, 0.5f), n_threads, 64 * value);
    ggml_free(ctx);
    return o;
}
