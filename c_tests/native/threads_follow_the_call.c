// Helpers take their CPUs, priority and stack from the call that they serve. Each part runs in a process of its own.
#include "../cases/case.h"
#include <sys/resource.h>

static struct { cpu_set_t cpus; int nice, policy; size_t stack; } seen[2];
static int               tasks;
static pthread_barrier_t both;

static void note(tensor * dst, const tensor * a, int ith, int nth, void * data) {
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &seen[ith].stack);
    sched_getaffinity(0, sizeof(cpu_set_t), &seen[ith].cpus);
    seen[ith].nice = getpriority(PRIO_PROCESS, 0), seen[ith].policy = sched_getscheduler(0);
    if (ith == 0) tasks = nth;
    if (nth == 2) pthread_barrier_wait(&both);
}

static void * observe(void * pool) {
    struct ggml_context * ctx = context(4, false);
    struct ggml_cgraph * g = graph_of(ctx, ggml_map_custom1(ctx, ggml_new_f32(ctx, 0), note, 2, NULL));
    struct ggml_cplan plan = ggml_graph_plan(g, 2, pool);
    if (ggml_graph_compute(g, &plan) != GGML_STATUS_SUCCESS) FAIL("got a failed computation");
    ggml_free(ctx);
    return NULL;
}

static cpu_set_t own_cpus(void) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    return set;
}

static cpu_set_t pin_here(void) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(sched_getcpu(), &set);
    sched_setaffinity(0, sizeof set, &set);
    return set;
}

static void expect_cpus(cpu_set_t want, const char * when) {
    if (!CPU_EQUAL(&seen[0].cpus, &want) || !CPU_EQUAL(&seen[1].cpus, &want)) FAIL("%s: got other CPUs", when);
}

static void a_caller_that_changes(void) {
    observe(NULL);
    const cpu_set_t one = pin_here();
    observe(NULL);
    expect_cpus(one, "after pinning");
    setpriority(PRIO_PROCESS, 0, 19);
    observe(NULL);
    if (seen[1].nice != 19) FAIL("got a helper at nice %d, want 19", seen[1].nice);
}

static void a_caller_with_a_large_stack(void) {
    observe(NULL);
    pthread_t      thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 48 << 20);
    pthread_create(&thread, &attributes, observe, NULL);
    pthread_join(thread, NULL);
    if (seen[1].stack < 47 << 20) FAIL("got a helper with a stack of %zu bytes, want 48 MiB", seen[1].stack);
}

static void a_pool_and_then_none(void) {
    const cpu_set_t all = own_cpus();
    const int       policy = sched_getscheduler(0);
    cpu_set_t       one;
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    int cpu = 0;
    while (!CPU_ISSET(cpu, &all)) cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    params.cpumask[cpu] = true, params.prio = GGML_SCHED_PRIO_LOW;
    struct ggml_threadpool * pool = ggml_threadpool_new(&params);
    for (int round = 0; round < 2; round++) {
        observe(NULL);
        expect_cpus(all, "without the pool");
        if (seen[0].policy != policy || seen[1].policy != policy) FAIL("got the pool's priority without the pool");
        observe(pool);
        expect_cpus(one, "with the pool");
        if (seen[0].policy != SCHED_BATCH || seen[1].policy != SCHED_BATCH) FAIL("got another priority than the pool's");
    }
    sched_setaffinity(0, sizeof all, &all);
    observe(pool);
    expect_cpus(one, "after the caller left the pool's mask");
    ggml_threadpool_free(pool);
    const cpu_set_t after = own_cpus();
    if (!CPU_EQUAL(&after, &all)) FAIL("got the mask of a freed pool");
}

static void no_threads_for_a_while(void) {
    if (!getuid() && setuid(65534)) SKIP("the limit on threads does not bind root, and there is no other user");
    struct rlimit limit;
    getrlimit(RLIMIT_NPROC, &limit);
    setrlimit(RLIMIT_NPROC, &(struct rlimit){ 1, limit.rlim_max });
    observe(NULL);
    if (tasks != 1) FAIL("got %d tasks where no thread can start, want 1", tasks);
    setrlimit(RLIMIT_NPROC, &limit);
    observe(NULL);
    if (tasks != 2) FAIL("got 1 task after the limit was lifted, want 2");
}

static void compute_with_new_helpers(void) {
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    struct ggml_threadpool *      pool   = ggml_threadpool_new(&params);
    tasks = 0;
    observe(NULL), observe(pool);
    ggml_threadpool_free(pool);
    if (tasks != 2) puts("got 1 task at exit, want 2"), fflush(stdout), _exit(1);
}

static void at_exit(void) {
    atexit(compute_with_new_helpers);
    observe(NULL);
}

// As under taskset: OpenMP's binding is no limit for helpers, but the mask that the process started with is.
static void bound_inside_one_cpu(void) {
    pin_here();
    setenv("OMP_PROC_BIND", "true", 1), setenv("LD_PRELOAD", "libgomp.so.1", 1);
    exit(execl("/proc/self/exe", "again", "again", NULL));
}

int main(int argc, char ** argv) {
    pthread_barrier_init(&both, NULL, 2);
    if (argc > 1) return need_libgomp(), observe(NULL), expect_cpus(own_cpus(), "under taskset"), 0;
    void (*parts[])(void) = {
        a_caller_that_changes, a_caller_with_a_large_stack, a_pool_and_then_none, no_threads_for_a_while, at_exit, bound_inside_one_cpu,
    };
    int outcome = 0;
    for (size_t part = 0; part < sizeof parts / sizeof *parts; part++) {
        if (!fork()) parts[part](), exit(0);
        int status;
        wait(&status);
        if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED) outcome = SKIPPED;
        else if (status) FAIL("threads_follow_the_call: part %zu ended with status %#x", part, status);
    }
    return outcome;
}
