// The caller turns on flush-to-zero (as audio hosts, torch.set_flush_denormal and -ffast-math libraries do) after a first graph.
#include "../cases/case.h"

static void flush_to_zero(void) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(1ul << 24));
#else
    SKIP("it can turn on flush-to-zero only on x86-64 and AArch64");
#endif
}

int main(void) {
    enum { N = 1 << 22 };
    struct ggml_context *c = ggml_init((struct ggml_init_params){64 << 20, NULL, false});
    struct ggml_tensor *x = ggml_set_f32(ggml_new_tensor_1d(c, GGML_TYPE_F32, N), -95), *y = ggml_exp(c, x);
    struct ggml_cgraph *g = ggml_new_graph(c);
    ggml_build_forward_expand(g, y);
    ggml_graph_compute_with_ctx(c, g, 2);
    flush_to_zero();
    ggml_graph_compute_with_ctx(c, g, 1);
    unsigned *one = memcpy(malloc(4 * N), y->data, 4 * N), *two = y->data;
    for (int round = 0; round < 30; round++) {
        ggml_graph_compute_with_ctx(c, g, 2);
        for (int i = 0; i < N; i++)
            if (one[i] != two[i]) return printf("exp(-95)[%d] at 2 threads: got bits %#x, want %#x as at 1 thread\n", i, two[i], one[i]), 1;
    }
}
