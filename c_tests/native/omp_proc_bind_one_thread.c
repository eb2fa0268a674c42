// Another library in the process (torch, OpenBLAS) loads libgomp under OMP_PROC_BIND=true, which pins the main thread
// before we start. The user asked for threads that are bound, not for one core.
#include "../cases/case.h"

int main(int argc, char ** argv) {
    if (argc == 1) {
        cpu_set_t set;
        sched_getaffinity(0, sizeof set, &set);
        if (CPU_COUNT(&set) < 2) SKIP("it needs two CPUs");
        setenv("OMP_PROC_BIND", "true", 1), setenv("LD_PRELOAD", "libgomp.so.1", 1);
        return execl("/proc/self/exe", argv[0], "again", NULL);
    }
    need_libgomp();
    struct ggml_context * ctx = context(16, false);
    tensor * a = ggml_set_f32(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 512, 512), 1);
    compute(ctx, ggml_mul_mat(ctx, a, a), 2);
    if (threads_now() < 2) FAIL("omp_proc_bind_one_thread: got 1 thread, want 2");
    if (cpus_of_two_threads() < 2) FAIL("omp_proc_bind_one_thread: got 1 CPU for 2 threads, want 2");
}
