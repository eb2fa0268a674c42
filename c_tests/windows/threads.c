// A pool's priority and mask reach both of its threads, and the caller gets its own back.

#include <windows.h>

#include "../check.h"

static int       priorities[2];
static KAFFINITY masks[2];
static LONG      arrived;

static KAFFINITY own_mask(void) {
    GROUP_AFFINITY affinity;
    CHECK(GetThreadGroupAffinity(GetCurrentThread(), &affinity));
    return affinity.Mask;
}

static void look(struct ggml_tensor * dst, const struct ggml_tensor * a, int ith, int nth, void * data) {
    CHECK(dst && a && nth == 2 && !data);
    priorities[ith] = GetThreadPriority(GetCurrentThread());
    masks[ith]      = own_mask();
    // Otherwise one thread might take both tasks.
    InterlockedIncrement(&arrived);
    while (InterlockedCompareExchange(&arrived, 2, 2) != 2) Sleep(1);
}

int main(void) {
    const KAFFINITY               all    = own_mask();
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    params.prio                          = GGML_SCHED_PRIO_LOW;
    params.strict_cpu = params.cpumask[0] = params.cpumask[1] = true;
    struct ggml_threadpool * pool = ggml_threadpool_new(&params);

    struct ggml_context * ctx   = new_context();
    struct ggml_cgraph *  graph = graph_of(ctx, ggml_map_custom1(ctx, counting(ctx, 2, 2), look, 2, NULL));
    struct ggml_cplan     plan  = ggml_graph_plan(graph, 2, pool);
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS);
    CHECK(priorities[0] == THREAD_PRIORITY_BELOW_NORMAL && priorities[1] == THREAD_PRIORITY_BELOW_NORMAL);
    CHECK((all & 3) != 3 || (masks[0] != masks[1] && (masks[0] | masks[1]) == 3));

    ggml_threadpool_free(pool);
    CHECK(GetThreadPriority(GetCurrentThread()) == THREAD_PRIORITY_NORMAL && own_mask() == all);
    CHECK(ggml_cycles() > 0 && ggml_time_us() > 0);
}
