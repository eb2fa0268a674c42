// Both abort callbacks: the one that hears a fatal error, and the one that stops a graph.

#define _POSIX_C_SOURCE 200809L

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int channel[2];

static void send_message(const char * message) {
    CHECK(write(channel[1], message, strlen(message)) > 0);
}

// Whether `mistake` ends a child process by SIGABRT, after telling the callback something that contains `expected`.
static bool aborts_saying(void (*mistake)(void), const char * expected) {
    CHECK(pipe(channel) == 0);
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
        CHECK(ggml_set_abort_callback(send_message) == NULL);
        mistake();
        _exit(EXIT_SUCCESS);
    }
    close(channel[1]);
    char message[1024] = "";
    int status;
    CHECK(read(channel[0], message, sizeof message - 1) > 0 && waitpid(child, &status, 0) == child);
    close(channel[0]);
    printf("%s\n", message);
    fflush(stdout);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && strstr(message, expected);
}

static void bad_reshape(void) {
    struct ggml_context * ctx = new_context();
    ggml_reshape_2d(ctx, ggml_set_name(counting(ctx, 2, 3), "six"), 4, 4);
}

static void formatted_abort(void) {
    GGML_ABORT("%s %d %.1f", "text", 7, 2.5);
}

static void failed_assertion(void) {
    GGML_ASSERT(ggml_tensor_overhead() == 0);
}

static bool stop_at_once(void * polls) {
    return ++*(int *)polls > 0;
}

static void stopping_a_graph(void) {
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * last = counting(ctx, 8, 8);
    for (int i = 0; i < 100; i++) {
        last = ggml_cont(ctx, ggml_transpose(ctx, last));
    }
    ggml_set_f32(last, -1);
    struct ggml_cgraph * graph = graph_of(ctx, last);
    struct ggml_cplan plan = ggml_graph_plan(graph, 2, NULL);
    int polls = 0;
    plan.abort_callback = stop_at_once;
    plan.abort_callback_data = &polls;
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_ABORTED);
    CHECK(polls == 1 && ggml_get_f32_1d(last, 5) == -1);

    plan.abort_callback = NULL;
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(last, 5) == 5);
    ggml_free(ctx);
}

int main(void) {
    CHECK(aborts_saying(bad_reshape, "ggml_reshape_2d"));
    CHECK(aborts_saying(bad_reshape, "six"));
    CHECK(aborts_saying(formatted_abort, "text 7 2.5"));
    CHECK(aborts_saying(failed_assertion, "GGML_ASSERT(ggml_tensor_overhead() == 0) failed"));
    stopping_a_graph();
}
