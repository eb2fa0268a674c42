// A plugin or a callback leaves by longjmp, which runs no destructors, and the library goes on working. On Windows an
// exception from code that MSVC built takes the same way.

#include <setjmp.h>
#include <stdatomic.h>

#include "check.h"
#include "ggml-backend.h"
#include "ggml-internal/ggml-backend-impl.h"

static jmp_buf landing;

static enum place { NOWHERE, OPTIMIZING, ALLOCATING, COMPUTING, OBSERVING } leaves_when;

static void pass(enum place place) {
    if (place == leaves_when) {
        longjmp(landing, 1);
    }
}

static enum ggml_status (*compute_on_cpu)(ggml_backend_t, struct ggml_cgraph *);
static int allocations;

static void optimize(ggml_backend_t backend, struct ggml_cgraph * graph, struct ggml_backend_graph_optimize_params * params) {
    CHECK(backend && graph && params);
    pass(OPTIMIZING);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    CHECK(type);
    pass(ALLOCATING);
    allocations++;
    return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
}

static enum ggml_status compute_graph(ggml_backend_t backend, struct ggml_cgraph * graph) {
    pass(COMPUTING);
    return compute_on_cpu(backend, graph);
}

static bool observe(struct ggml_tensor * node, bool ask, void * data) {
    CHECK(node && !data);
    pass(OBSERVING);
    return !ask;
}

// Whether a new graph was computed, rather than left by a jump.
static bool finishes(ggml_backend_sched_t sched, enum place place) {
    struct ggml_context * const ctx = ggml_init((struct ggml_init_params){ 1 << 20, NULL, true });
    leaves_when                     = place;
    if (setjmp(landing) != 0) {
        ggml_free(ctx);
        return false;
    }
    struct ggml_tensor * result = ggml_scale(ctx, ggml_arange(ctx, 0, 4, 1), 2);
    ggml_backend_sched_reset(sched);
    CHECK(ggml_backend_sched_graph_compute(sched, graph_of(ctx, result)) == GGML_STATUS_SUCCESS);
    CHECK(ggml_get_f32_1d(result, 3) == 6);
    ggml_free(ctx);
    return true;
}

static void out_of_the_scheduler(void) {
    struct ggml_backend_buffer_type type = *ggml_backend_cpu_buffer_type();
    ggml_backend_t                  cpu  = ggml_backend_cpu_init();
    compute_on_cpu                       = cpu->iface.graph_compute;
    cpu->iface.graph_compute             = compute_graph;
    cpu->iface.graph_optimize            = optimize;
    type.iface.alloc_buffer              = allocate;
    ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, &(ggml_backend_buffer_type_t){ &type }, 1, 64, false, true);
    ggml_backend_sched_set_eval_callback(sched, observe, NULL);

    const enum place places[] = { ALLOCATING, OPTIMIZING, COMPUTING, OBSERVING };
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        CHECK(!finishes(sched, places[i]));
        CHECK((ggml_backend_sched_get_buffer_size(sched, cpu) > 0) == (i > 0));
        CHECK(finishes(sched, NOWHERE));
    }
    // No jump has cost the compute buffer.
    CHECK(allocations == 1);
    ggml_backend_sched_free(sched);
    ggml_backend_free(cpu);
}

// Only Windows lets a library see that a jump passes.
#ifdef _WIN32
static atomic_bool helper_has_started, helper_has_ended;

static void leave_the_helper_behind(struct ggml_tensor * dst, const struct ggml_tensor * a, int ith, int nth, void * data) {
    CHECK(dst && a && nth == 2 && !data);
    if (ith == 0) {
        while (!helper_has_started) {}
        longjmp(landing, 1);
    }
    helper_has_started = true;
    for (const int64_t start = ggml_time_ms(); ggml_time_ms() < start + 200;) {}
    helper_has_ended = true;
}

static void out_of_a_custom_op(void) {
    struct ggml_context * const ctx = new_context();
    if (setjmp(landing) == 0) {
        compute(ctx, ggml_map_custom1(ctx, counting(ctx, 2, 2), leave_the_helper_behind, 2, NULL));
        CHECK(!"that the op does not return");
    }
    CHECK(helper_has_ended);
    ggml_free(ctx);
}
#endif

int main(void) {
    if (getenv("UNDER") && strstr(getenv("UNDER"), "valgrind")) {
        puts("a jump loses the memory of the frames that it skips");
        return 77;
    }
    out_of_the_scheduler();
#ifdef _WIN32
    out_of_a_custom_op();
#endif
    CHECK(threads_work());
}
