// A C++ exception that a callback throws reaches the caller's handler, and the library goes on working.

#include <atomic>
#include <exception>
#include <stdexcept>
#include <thread>

#include "check.h"
#include "ggml-cpp.h"

template <typename Call> static bool throws(Call call) {
    try {
        call();
    } catch (const std::runtime_error &) {
        return true;
    }
    return false;
}

static void from_the_abort_poll() {
    ggml_context_ptr ctx(new_context());
    ggml_tensor * first = ggml_cont(ctx.get(), ggml_transpose(ctx.get(), counting(ctx.get(), 512, 512)));
    ggml_cgraph * graph = graph_of(ctx.get(), ggml_cont(ctx.get(), ggml_transpose(ctx.get(), first)));
    ggml_cplan plan = ggml_graph_plan(graph, 2, nullptr);
    plan.abort_callback = [](void *) -> bool { throw std::runtime_error("stop"); };
    CHECK(throws([&] { ggml_graph_compute(graph, &plan); }));
}

static void from_the_fatal_error_callback() {
    ggml_context_ptr ctx(new_context());
    ggml_set_abort_callback([](const char * message) { throw std::runtime_error(message); });
    CHECK(throws([&] { ggml_reshape_2d(ctx.get(), counting(ctx.get(), 2, 3), 4, 4); }));
    CHECK(throws([] { GGML_ABORT("through the variadic export, %d", 1); }));
    ggml_set_abort_callback(nullptr);
}

static void from_the_log_callback() {
    ggml_log_set([](ggml_log_level, const char * text, void *) { throw std::runtime_error(text); }, nullptr);
    CHECK(throws([] { gguf_init_from_file("", { true, nullptr }); }));
    ggml_log_set(nullptr, nullptr);
}

static void from_the_scheduler_callback() {
    ggml_context_ptr ctx(ggml_init({ 1 << 20, nullptr, true }));
    ggml_backend_ptr cpu(ggml_backend_cpu_init());
    ggml_backend_t backends[] = { cpu.get() };
    ggml_backend_sched_ptr sched(ggml_backend_sched_new(backends, nullptr, 1, 64, false, true));
    ggml_tensor * result = ggml_scale(ctx.get(), ggml_arange(ctx.get(), 0, 4, 1), 2);
    ggml_cgraph * graph = graph_of(ctx.get(), result);

    auto thrower = [](ggml_tensor *, bool, void *) -> bool { throw std::runtime_error("stop"); };
    ggml_backend_sched_set_eval_callback(sched.get(), thrower, nullptr);
    CHECK(throws([&] { ggml_backend_sched_graph_compute(sched.get(), graph); }));

    ggml_backend_sched_set_eval_callback(sched.get(), nullptr, nullptr);
    CHECK(ggml_backend_sched_graph_compute(sched.get(), graph) == GGML_STATUS_SUCCESS);
    CHECK(ggml_get_f32_1d(result, 3) == 6);
}

#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))
constexpr bool CATCHES_ON_HELPERS = true;
#else
constexpr bool CATCHES_ON_HELPERS = false;
#endif

static std::atomic<int> arrived;

// The two tasks wait for each other, so one is on a helper. Each bit of `throwers` makes one of them throw.
static void from_custom_ops() {
    ggml_context_ptr ctx(new_context());
    auto op = [](ggml_tensor *, const ggml_tensor *, int ith, int, void * throwers) {
        CHECK(std::uncaught_exceptions() == 0);
        arrived++;
        while (arrived < 2) {
            std::this_thread::yield();
        }
        if (*static_cast<int *>(throwers) >> ith & 1) {
            throw std::runtime_error("stop");
        }
    };
    for (int throwers : { 2, 1, 3, 0 }) {
        if (throwers & 2 && !CATCHES_ON_HELPERS) {
            continue;
        }
        arrived = 0;
        ggml_tensor * result = ggml_map_custom1(ctx.get(), counting(ctx.get(), 2, 2), op, 2, &throwers);
        CHECK(throws([&] { compute(ctx.get(), result); }) == (throwers != 0));
        CHECK(std::uncaught_exceptions() == 0);
    }
}

int main() {
    for (auto test : { from_the_abort_poll, from_the_fatal_error_callback, from_the_log_callback, from_the_scheduler_callback, from_custom_ops }) {
        test();
        CHECK(threads_work());
    }
}
