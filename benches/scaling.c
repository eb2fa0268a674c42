// Shows how the bookkeeping grows: each job is timed for 10,000 and for 100,000 nodes or tensors.
//
//     cc -O2 scaling.c -IPREFIX/include -LPREFIX/lib -Wl,-rpath,PREFIX/lib -lggml -lggml-cpu -lggml-base && ./a.out

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include "ggml.h"
#include "gguf.h"

enum { SMALL = 10000, LARGE = 100000, RUNS = 15 };

static struct ggml_context * context_for(int tensors, bool no_alloc) {
    const size_t size = (tensors + 1) * (ggml_tensor_overhead() + 32) + ggml_graph_overhead_custom(tensors, false);
    return ggml_init((struct ggml_init_params){ .mem_size = size, .no_alloc = no_alloc });
}

// Residual blocks of three nodes, each of which also reads a result from far back.
static struct ggml_cgraph * build(struct ggml_context * ctx, int nodes) {
    struct ggml_tensor ** results = malloc((nodes / 3 + 1) * sizeof *results);
    results[0] = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 16);
    for (int block = 0; block < nodes / 3; block++) {
        struct ggml_tensor * x = results[block];
        results[block + 1] = ggml_add(ctx, ggml_mul(ctx, ggml_sin(ctx, x), results[block / 2]), x);
    }
    struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, nodes, false);
    ggml_build_forward_expand(graph, results[nodes / 3]);
    free(results);
    return graph;
}

static void allocate(int nodes) {
    struct ggml_context * ctx = context_for(nodes, true);
    struct ggml_cgraph * graph = build(ctx, nodes);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    GGML_ASSERT(ggml_graph_plan(graph, 2, NULL).n_threads > 0 && ggml_gallocr_alloc_graph(allocator, graph));
    ggml_gallocr_free(allocator);
    ggml_free(ctx);
}

static void schedule(int nodes) {
    struct ggml_context * ctx = context_for(nodes, true);
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&backend, NULL, 1, nodes + 1, false, false);
    GGML_ASSERT(ggml_backend_sched_alloc_graph(scheduler, build(ctx, nodes)));
    ggml_backend_sched_free(scheduler);
    ggml_backend_free(backend);
    ggml_free(ctx);
}

static const char * path_for(int tensors) {
    return tensors == SMALL ? "scaling-small.gguf" : "scaling-large.gguf";
}

static void write_file(int tensors) {
    struct ggml_context * ctx = context_for(tensors, false);
    struct gguf_context * file = gguf_init_empty();
    for (int i = 0; i < tensors; i++) {
        gguf_add_tensor(file, ggml_format_name(ggml_set_zero(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8)), "blk.%d.weight", i));
    }
    GGML_ASSERT(gguf_write_to_file(file, path_for(tensors), false));
    gguf_free(file);
    ggml_free(ctx);
}

static void open_file(int tensors) {
    struct ggml_context * ctx;
    struct gguf_context * file = gguf_init_from_file(path_for(tensors), (struct gguf_init_params){ .ctx = &ctx });
    GGML_ASSERT(file && gguf_get_n_tensors(file) == tensors);
    gguf_free(file);
    ggml_free(ctx);
}

// Processor time in milliseconds.
static double timed(void (*job)(int), int size) {
    const clock_t start = clock();
    job(size);
    return 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC;
}

// In a new process, both sizes pay for fresh memory. When repeated, only the small one stays in the heap and the cache.
static double timed_in_child(void (*job)(int), int size) {
    int ends[2];
    double time;
    GGML_ASSERT(pipe(ends) == 0);
    if (fork() == 0) {
        time = timed(job, size);
        _exit(write(ends[1], &time, sizeof time) != sizeof time);
    }
    close(ends[1]);
    GGML_ASSERT(read(ends[0], &time, sizeof time) == sizeof time && wait(NULL) > 0);
    close(ends[0]);
    return time;
}

static void report(const char * name, void (*job)(int), double (*measure)(void (*)(int), int)) {
    double best[2] = { 1e30, 1e30 };
    for (int run = 0; run < 2 * RUNS; run++) {
        const double time = measure(job, run < RUNS ? SMALL : LARGE);
        best[run / RUNS] = time < best[run / RUNS] ? time : best[run / RUNS];
    }
    printf("  %-42s %7.2f ms %7.2f ms   ratio %.1f\n", name, best[0], best[1], best[1] / best[0]);
}

int main(void) {
    timed_in_child(write_file, SMALL);
    timed_in_child(write_file, LARGE);
    for (int repeated = 0; repeated < 2; repeated++) {
        puts(repeated ? "Repeated in one process" : "Once in a process");
        report("build, plan, allocate with ggml_gallocr", allocate, repeated ? timed : timed_in_child);
        report("build, allocate with the scheduler", schedule, repeated ? timed : timed_in_child);
        report("open a GGUF with its data", open_file, repeated ? timed : timed_in_child);
    }
    return remove(path_for(SMALL)) || remove(path_for(LARGE));
}
