// A program that calls its ggml's CPU library directly, and mixes that with the registry. It prints "all right" if so.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

#define CHECK(condition) ((condition) ? (void) 0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

constexpr int WIDTH = 256, ROWS = 32;

template <typename F> F function(const char * name) {
    return reinterpret_cast<F>(ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), name));
}

// Row i of the weights holds i + offset throughout.
static void set_weights(ggml_tensor * weights, float offset) {
    std::vector<float> values;
    std::vector<char>  bytes(ggml_nbytes(weights));
    for (int row = 0; row < ROWS; row++) values.insert(values.end(), WIDTH, row + offset);
    ggml_quantize_chunk(weights->type, values.data(), bytes.data(), 0, ROWS, WIDTH, nullptr);
    ggml_backend_tensor_set(weights, bytes.data(), 0, bytes.size());
}

// Adds each row's first weight to the product. It reads the weights as a file holds them.
static void add_first_weights(ggml_tensor * result, const ggml_tensor * product, const ggml_tensor * weights, int thread, int, void * throws) {
    if (*static_cast<bool *>(throws)) throw std::runtime_error("from a custom op");
    for (int row = 0; row < ROWS && thread == 0; row++) {
        float first[WIDTH];
        ggml_get_type_traits(weights->type)->to_float(static_cast<char *>(weights->data) + row * weights->nb[1], first, WIDTH);
        static_cast<float *>(result->data)[row] = static_cast<float *>(product->data)[row] + first[0];
    }
}

int main() {
    ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_context *     model = ggml_init({ 1 << 20, nullptr, true }), *c = ggml_init({ 1 << 20, nullptr, true });
    ggml_tensor *      weights = ggml_new_tensor_2d(model, GGML_TYPE_Q8_0, WIDTH, ROWS);
    ggml_backend_alloc_ctx_tensors_from_buft(model, function<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts")(device)[0]);
    CHECK(weights->extra && !ggml_backend_buffer_is_host(weights->buffer));

    bool          throws = false;
    ggml_tensor * ones   = ggml_new_tensor_1d(c, GGML_TYPE_F32, WIDTH);
    ggml_tensor * result = ggml_scale(c, ggml_map_custom2(c, ggml_mul_mat(c, weights, ones), weights, add_first_weights, 1, &throws), 2);
    ggml_cgraph * graph  = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    ggml_backend_alloc_ctx_tensors_from_buft(c, ggml_backend_cpu_buffer_type());
    ggml_set_f32(ones, 1);

    float offset = 0;
    // The weights change each time, so a stale copy of them would show.
    auto computes = [&](auto compute) {
        set_weights(weights, ++offset);
        bool right = compute() == GGML_STATUS_SUCCESS && result->op == GGML_OP_SCALE;
        for (int row = 0; row < ROWS; row++) right &= std::fabs(ggml_get_f32_1d(result, row) / (2 * (WIDTH + 1) * (row + offset)) - 1) < 0.002;
        return right;
    };
    ggml_threadpool_params params  = ggml_threadpool_params_default(2);
    ggml_threadpool *      pools[] = { ggml_threadpool_new(&params), function<decltype(&ggml_threadpool_new)>("ggml_threadpool_new")(&params), nullptr };

    for (ggml_backend_t backend : { ggml_backend_cpu_init(), ggml_backend_dev_init(device, nullptr) }) {
        CHECK(ggml_backend_is_cpu(backend));
        ggml_backend_cpu_set_n_threads(backend, 2);
        for (ggml_threadpool * pool : pools) {
            ggml_backend_cpu_set_threadpool(backend, pool);
            CHECK(computes([&] { return ggml_backend_graph_compute(backend, graph); }));
        }
        ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, graph);
        CHECK(computes([&] { return ggml_backend_graph_plan_compute(backend, plan); }));
        ggml_backend_graph_plan_free(backend, plan);

        ggml_backend_cpu_set_abort_callback(backend, [](void * stops) { return *static_cast<bool *>(stops); }, &(throws = true));
        CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_ABORTED);
        ggml_backend_cpu_set_abort_callback(backend, [](void *) -> bool { throw std::runtime_error("from the abort callback"); }, nullptr);
        for (int thrower = 0; thrower < 2; thrower++) {
            ggml_backend_cpu_set_n_threads(backend, 1);
            try {
                ggml_backend_graph_compute(backend, graph);
                CHECK(!"the exception was lost");
            } catch (const std::runtime_error &) {
                ggml_backend_cpu_set_abort_callback(backend, nullptr, nullptr);
            }
        }
        throws = false;
        CHECK(computes([&] { return ggml_backend_graph_compute(backend, graph); }));
        ggml_backend_free(backend);
    }
    for (ggml_threadpool * pool : pools) {
        ggml_cplan           plan = ggml_graph_plan(graph, 2, pool);
        std::vector<uint8_t> work(plan.work_size);
        plan.work_data = work.data();
        CHECK(computes([&] { return ggml_graph_compute(graph, &plan); }));
    }
    ggml_threadpool_free(pools[0]);
    function<decltype(&ggml_threadpool_free)>("ggml_threadpool_free")(pools[1]);
    std::puts("all right");
}
