// A DLL whose destructor computes and frees a pool. By then Windows has killed the pool's threads.

#include "../check.h"

static struct ggml_threadpool * pool;

static void do_nothing(struct ggml_tensor * dst, const struct ggml_tensor * a, int ith, int nth, void * data) {
    CHECK(dst && a && ith < nth && !data);
}

__declspec(dllexport) int start_threads(void) {
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    struct ggml_context *         ctx    = new_context();
    struct ggml_cgraph * graph = graph_of(ctx, ggml_map_custom1(ctx, counting(ctx, 2, 2), do_nothing, 2, NULL));
    struct ggml_cplan    plan  = ggml_graph_plan(graph, 2, pool = ggml_threadpool_new(&params));
    return ggml_graph_compute(graph, &plan) != GGML_STATUS_SUCCESS || !threads_work();
}

__attribute__((destructor)) static void end(void) {
    ggml_threadpool_free(pool);
    fputs(threads_work() ? "right" : "wrong", stdout);
    fflush(stdout);
}
