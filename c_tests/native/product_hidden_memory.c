// A product needs little memory beside its tensors: here, attention weights of 128 MiB times the values, and
// a million points times a 3 by 3 matrix.
#include "../cases/case.h"

static long peak_mib(void) {
    char line[200]; long kib = 0; FILE * f = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, f)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(f);
    return kib / 1024;
}

int main(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 2);
    struct ggml_context * ctx = context(1, true);
    struct ggml_cgraph * g = ggml_new_graph(ctx);
    ggml_build_forward_expand(g, ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 3), ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 1 << 20)));
    ggml_build_forward_expand(g, ggml_mul_mat(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 2048, 16, 8), ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 2048, 2048, 8)));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, cpu);
    ggml_backend_buffer_clear(buffer, 0);
    long before = peak_mib(), tensors = ggml_backend_buffer_get_size(buffer) >> 20;
    ggml_backend_graph_compute(cpu, g);
    if (peak_mib() - before > tensors / 4) FAIL("product_hidden_memory: got %ld MiB beside %ld MiB of tensors, want below %ld", peak_mib() - before, tensors, tensors / 4);
    return 0;
}
