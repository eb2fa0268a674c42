// Two pools have different CPU masks, like one for prompts and one for generation. Every thread that works
// on a graph, the calling one too, must stay inside the mask of that graph's pool.
#include "../cases/case.h"

static int allowed[2], cpus[2];
static void note(tensor * dst, const tensor * a, int ith, int nth, void * data) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    allowed[ith] = CPU_ISSET(cpus[0], &set) + 2 * CPU_ISSET(cpus[1], &set);
}

int main(void) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    int found = 0;
    for (int cpu = 0; cpu < 512 && found < 2; cpu++) if (CPU_ISSET(cpu, &set)) cpus[found++] = cpu;
    if (found < 2) SKIP("it needs two CPUs");
    struct ggml_threadpool * pools[2];
    for (int i = 0; i < 2; i++) {
        struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
        params.cpumask[cpus[i]] = true;
        params.paused = i == 1;
        pools[i] = ggml_threadpool_new(&params);
    }
    struct ggml_context * ctx = context(4, false);
    struct ggml_cgraph * g = ggml_new_graph(ctx);
    ggml_build_forward_expand(g, ggml_map_custom1(ctx, ggml_new_f32(ctx, 0), note, 2, NULL));
    for (int i = 0; i < 2; i++) {
        struct ggml_cplan plan = ggml_graph_plan(g, 2, pools[i]);
        plan.work_data = malloc(plan.work_size + 1);
        ggml_graph_compute(g, &plan);
        for (int t = 0; t < 2; t++) {
            if (allowed[t] != 1 << i) FAIL("pool_caller_affinity: pool %d, thread %d: got mask %d, want %d", i, t, allowed[t], 1 << i);
        }
    }
    return 0;
}
