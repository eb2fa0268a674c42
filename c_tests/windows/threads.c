// A pool's priority and mask reach both of its threads, and the caller gets its own back. Both are exempt from
// power throttling, unless that priority is low.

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

static LONG exempt_callers, exempt_helpers;
static DWORD caller;

static BOOL WINAPI count_exemption(HANDLE thread, THREAD_INFORMATION_CLASS what, void * state, DWORD bytes) {
    const ULONG full_speed[] = { 1, 1, 0 };  // the version, what is controlled, and what is throttled
    CHECK(thread == GetCurrentThread() && what == ThreadPowerThrottling);
    CHECK(bytes == sizeof full_speed && memcmp(state, full_speed, bytes) == 0);
    InterlockedIncrement(GetCurrentThreadId() == caller ? &exempt_callers : &exempt_helpers);
    return TRUE;
}

// Wine does not throttle, so this takes the place of SetThreadInformation in the library's table of imports.
static void watch_exemptions(void) {
    char *                     base    = (char *)GetModuleHandleA("ggml-base.dll");
    const IMAGE_NT_HEADERS64 * headers = (void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
    const IMAGE_DATA_DIRECTORY table   = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    const FARPROC              real    = GetProcAddress(GetModuleHandleA("kernel32.dll"), "SetThreadInformation");
    FARPROC *                  imports = (void *)(base + table.VirtualAddress);
    DWORD                      protection;
    CHECK(VirtualProtect(imports, table.Size, PAGE_READWRITE, &protection));
    for (size_t i = 0; i < table.Size / sizeof *imports; i++) {
        imports[i] = imports[i] == real ? (FARPROC)(void (*)(void))count_exemption : imports[i];
    }
    caller = GetCurrentThreadId();
}

int main(void) {
    watch_exemptions();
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

    CHECK(exempt_callers == 0 && exempt_helpers == 0);
    for (int round = 0; round < 2; round++) {
        arrived = 0;
        CHECK(ggml_graph_compute_with_ctx(ctx, graph, 2) == GGML_STATUS_SUCCESS);
        CHECK(exempt_callers == 1 && exempt_helpers == 1);
    }
    CHECK(ggml_cycles() > 0 && ggml_time_us() > 0);
}
