// A graph is allocated and computed, then grows by some nodes and is allocated again by the same allocator.
// The new nodes must not land on old ones that are still needed.
#include "case.h"

int main(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    struct ggml_context * ctx = context(1, true);
    tensor * x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 64);
    ggml_set_input(x); ggml_set_output(x);
    tensor * y = ggml_scale(ctx, x, 2);
    ggml_set_output(y);
    struct ggml_cgraph * g = ggml_new_graph(ctx);
    ggml_build_forward_expand(g, y);
    ggml_gallocr_alloc_graph(allocator, g);
    ggml_set_f32(x, 3);
    ggml_backend_graph_compute(cpu, g);
    tensor * z = ggml_add(ctx, ggml_sqr(ctx, y), x);
    ggml_set_output(z);
    ggml_build_forward_expand(g, z);
    if (!ggml_gallocr_alloc_graph(allocator, g)) FAIL("alloc_shared_nodes: got a failed allocation, want success");
    ggml_set_f32(x, 3);
    ggml_backend_graph_compute(cpu, g);
    if (ggml_get_f32_1d(z, 0) != 39) FAIL("alloc_shared_nodes: got %g, want 39", ggml_get_f32_1d(z, 0));
    ggml_gallocr_free(allocator), ggml_backend_free(cpu), ggml_free(ctx);
}
