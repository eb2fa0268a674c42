// A child of fork has none of its parent's worker threads, and computes all the same.

#define _POSIX_C_SOURCE 200809L

#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static bool pool_works(struct ggml_threadpool * pool) {
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * flipped = ggml_cont(ctx, ggml_transpose(ctx, counting(ctx, 512, 512)));
    struct ggml_cgraph * graph = graph_of(ctx, flipped);
    struct ggml_cplan plan = ggml_graph_plan(graph, 2, pool);
    const bool right = ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(flipped, 511) == 511 * 512;
    ggml_free(ctx);
    return right;
}

int main(void) {
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    struct ggml_threadpool * pool = ggml_threadpool_new(&params);
    CHECK(threads_work() && pool_works(pool));

    // A child that hangs is caught by the runner's time limit.
    const pid_t child = fork();
    CHECK(child >= 0 && threads_work() && pool_works(pool));
    ggml_threadpool_free(pool);

    int status;
    CHECK(child == 0 || (waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0));
}
