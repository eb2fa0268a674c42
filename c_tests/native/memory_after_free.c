// After the backend, its buffers and the contexts are freed, the process gives their memory back.
#include "../cases/case.h"
#include <malloc.h>
static long resident_mib(void) {
    long size, pages; FILE * f = fopen("/proc/self/statm", "r");
    malloc_trim(0);
    if (fscanf(f, "%ld %ld", &size, &pages) != 2) exit(2);
    fclose(f);
    return pages / 256;
}

int main(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 2);
    long before = resident_mib();
    struct ggml_context * ctx = context(1, true);
    tensor * w = ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 4096, 16), * x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4096, 6000);
    struct ggml_cgraph * g = ggml_new_graph(ctx);
    ggml_build_forward_expand(g, ggml_mul_mat(ctx, w, x));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, cpu);
    ggml_backend_buffer_clear(buffer, 0);
    ggml_backend_graph_compute(cpu, g);
    ggml_backend_buffer_free(buffer); ggml_free(ctx); ggml_backend_free(cpu);
    long kept = resident_mib() - before;
    if (kept > 16) FAIL("memory_after_free: got %ld MiB still resident, want below 16", kept);
    return 0;
}
