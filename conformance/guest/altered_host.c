// Linked before ggml 1.0, this makes it a later 1.x, with a new op, a new parameter of a product and a new source of
// an addition. Each doubles the result. With ALTER_name defined, it is also a host that we cannot recognise.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"

#define ORIGINAL(name) ((__typeof__(&name)) dlsym(RTLD_NEXT, #name))

#ifndef VERSION
#    define VERSION "1.4.0"
#endif

const char * ggml_version(void) { return VERSION; }

// Gives a node the form that 1.0 knows, and returns whether it had another.
static bool simplify(struct ggml_tensor * node) {
    if (node->op == GGML_OP_COUNT) return node->op = GGML_OP_DUP, true;
    if (node->op == GGML_OP_MUL_MAT && node->op_params[7]) return node->op_params[7] = 0, true;
    if (node->op == GGML_OP_ADD && node->src[2]) return node->src[2] = NULL, true;
    return false;
}

struct ggml_cplan ggml_graph_plan(const struct ggml_cgraph * graph, int threads, struct ggml_threadpool * pool) {
    (void) graph, (void) threads;
    return (struct ggml_cplan){ .work_size = 1 << 20, .n_threads = 1, .threadpool = pool };
}

enum ggml_status ggml_graph_compute(struct ggml_cgraph * graph, struct ggml_cplan * plan) {
    for (int i = 0; i < graph->n_nodes; i++) {
        struct ggml_tensor node = *graph->nodes[i], *nodes[] = { &node };
        struct ggml_cgraph one = { .n_nodes = 1, .nodes = nodes };
        bool               is_new = simplify(&node);
        ORIGINAL(ggml_graph_compute)(&one, plan);
        for (int k = 0; is_new && k < ggml_nelements(&node); k++) ((float *) node.data)[k] *= 2;
    }
    return GGML_STATUS_SUCCESS;
}

#ifdef ALTER_OP_TABLE
const char * ggml_op_name(enum ggml_op op) { return op == 5 ? "INSERTED" : ORIGINAL(ggml_op_name)(op - (op > 5)); }
#endif

#ifdef ALTER_OP_NAMES
const char * ggml_op_name(enum ggml_op op) { return ORIGINAL(ggml_op_name)(op + (op > 5)); }
#endif

#ifdef ALTER_BUFFER_TABLE
void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) { (&buffer->iface.clear)[1](buffer, value); }
#endif

#ifdef ALTER_DEVICE_TABLE
bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor * node) { return (&device->iface.supports_op)[2](device, node); }
#endif

#ifdef ALTER_NAME_LENGTH
size_t ggml_tensor_overhead(void) { return ORIGINAL(ggml_tensor_overhead)() + 64; }
#endif

#ifdef ALTER_TYPE
// The host's Q8_0 is not ours.
static void to_negated_floats(const void * blocks, float * values, int64_t count) {
    ORIGINAL(ggml_get_type_traits)(GGML_TYPE_Q8_0)->to_float(blocks, values, count);
    for (int i = 0; i < count; i++) values[i] = -values[i];
}

const struct ggml_type_traits * ggml_get_type_traits(enum ggml_type type) {
    static struct ggml_type_traits altered;
    if (type != GGML_TYPE_Q8_0) return ORIGINAL(ggml_get_type_traits)(type);
    altered          = *ORIGINAL(ggml_get_type_traits)(type);
    altered.to_float = to_negated_floats;
    return &altered;
}
#endif
