// Uses ggml without its headers and without linking to it, as a plugin host or a foreign-function interface does.
//
//     cc examples/dlopen.c -ldl -o dlopen && ./dlopen PREFIX/lib/libggml.so

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct init_params {
    size_t mem_size;
    void * mem_buffer;
    bool no_alloc;
};

enum { TYPE_F32 = 0, STATUS_SUCCESS = 0 };

static void * (*ggml_init)(struct init_params params);
static void (*ggml_free)(void * ctx);
static void * (*ggml_new_tensor_1d)(void * ctx, int type, int64_t length);
static float * (*ggml_get_data_f32)(const void * tensor);
static void * (*ggml_mul_mat)(void * ctx, void * a, void * b);
static void * (*ggml_new_graph)(void * ctx);
static void (*ggml_build_forward_expand)(void * graph, void * tensor);
static int (*ggml_graph_compute_with_ctx)(void * ctx, void * graph, int n_threads);

static void * or_exit(void * found) {
    if (!found) {
        fprintf(stderr, "%s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    return found;
}

// ISO C has no cast from an object pointer to a function pointer; POSIX allows this store.
#define BIND(library, function) (*(void **)&function = or_exit(dlsym(library, #function)))

int main(int argc, char ** argv) {
    void * library = or_exit(dlopen(argc > 1 ? argv[1] : "libggml.so.1", RTLD_NOW | RTLD_LOCAL));
    BIND(library, ggml_init);
    BIND(library, ggml_free);
    BIND(library, ggml_new_tensor_1d);
    BIND(library, ggml_get_data_f32);
    BIND(library, ggml_mul_mat);
    BIND(library, ggml_new_graph);
    BIND(library, ggml_build_forward_expand);
    BIND(library, ggml_graph_compute_with_ctx);

    void * ctx = ggml_init((struct init_params){ .mem_size = 1 << 20 });
    void * vector = ggml_new_tensor_1d(ctx, TYPE_F32, 3);
    memcpy(ggml_get_data_f32(vector), (float[]){ 1, 2, 3 }, 3 * sizeof(float));
    void * product = ggml_mul_mat(ctx, vector, vector);
    void * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, product);
    const int status = ggml_graph_compute_with_ctx(ctx, graph, 2);
    printf("[1, 2, 3] . [1, 2, 3] = %g\n", *ggml_get_data_f32(product));

    ggml_free(ctx);
    dlclose(library);
    return status == STATUS_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
}
