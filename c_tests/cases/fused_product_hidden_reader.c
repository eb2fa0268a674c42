// A product that the planner leaves unwritten has a second reader which the use counts miss.
// Here it joins the graph by ggml_graph_add_node.
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ggml.h"
#include "ggml-cpu.h"
#include "ggml-alloc.h"
int main(void) {
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *w = ggml_new_tensor_2d(c, GGML_TYPE_F32, 4, 4), *u = ggml_dup_tensor(c, w), *x = ggml_new_tensor_1d(c, GGML_TYPE_F32, 4);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, cpu);
    ggml_set_f32(w, 1), ggml_set_f32(u, 1), ggml_set_f32(x, 2);
    struct ggml_tensor *gate = ggml_mul_mat(c, w, x), *y = ggml_reglu_split(c, gate, ggml_mul_mat(c, u, x));   // 8, 64
    struct ggml_tensor *z = ggml_add(c, y, gate);  // 72
    ggml_set_output(z);
    struct ggml_cgraph *g = ggml_new_graph(c), *other = ggml_new_graph(c);
    ggml_build_forward_expand(g, y);
    ggml_build_forward_expand(other, z), ggml_graph_add_node(g, z);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    ggml_gallocr_alloc_graph(allocator, g);
    ggml_backend_buffer_clear(gate->buffer, 0);
    ggml_backend_graph_compute(cpu, g);
    if (ggml_get_f32_1d(z, 0) != 72) return printf("reglu(gate, up) + gate: got %g, want 72\n", ggml_get_f32_1d(z, 0)), 1;
    ggml_gallocr_free(allocator), ggml_backend_buffer_free(buffer), ggml_backend_free(cpu), ggml_free(c);
}
