// Stands in for our library, whose path is REAL, and computes as the variable BROKEN says: wrong, slow or fatal.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ggml-cpu.h"
#include "ggml-impl.h"

static bool is_reference;

static void * real(const char * name) {
    return dlsym(dlopen(REAL, RTLD_NOW), name);
}

static bool is(const char * fault) {
    return !is_reference && getenv("BROKEN") && strcmp(getenv("BROKEN"), fault) == 0;
}

static void add_to_epsilons(struct ggml_cgraph * graph, float change) {
    for (int i = 0; i < graph->n_nodes; i++) {
        if (graph->nodes[i]->op == GGML_OP_RMS_NORM) *(float *) graph->nodes[i]->op_params += change;
    }
}

void ggml_backend_cpu_set_use_ref(ggml_backend_t backend, bool use_ref) {
    ((typeof(&ggml_backend_cpu_set_use_ref)) real(__func__))(backend, is_reference = use_ref);
}

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    if (is("fatal")) _exit(9);
    if (is("slow")) usleep(300000);
    if (is("wrong")) add_to_epsilons(graph, 0.0625);
    const enum ggml_status status = ((typeof(&ggml_backend_graph_compute)) real(__func__))(backend, graph);
    if (is("wrong")) add_to_epsilons(graph, -0.0625);
    return status;
}
