// A thread that is kept on one CPU computes first. That must not decide how many threads later callers get.
#include "../cases/case.h"

static void multiply(void) {
    struct ggml_context * ctx = context(16, false);
    tensor * a = ggml_set_f32(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 256, 256), 1);
    compute(ctx, ggml_mul_mat(ctx, a, a), 2);
    ggml_free(ctx);
}

static void * pinned(void * unused) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(sched_getcpu(), &set);
    sched_setaffinity(0, sizeof set, &set);
    multiply();
    return unused;
}

int main(void) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    if (CPU_COUNT(&set) < 2) SKIP("it needs two CPUs");
    pthread_t thread;
    pthread_create(&thread, NULL, pinned, NULL);
    pthread_join(thread, NULL);
    usleep(200000);
    multiply();
    if (threads_now() < 2) FAIL("pool_first_caller: got 1 thread, want 2"); // Helpers stay after a graph.
    if (cpus_of_two_threads() < 2 || CPU_COUNT(&cpus_seen[1]) < 2) FAIL("pool_first_caller: got a helper that is kept on one CPU");
}
