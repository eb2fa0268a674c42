// Training that is right at every step, wherever its state lies and whatever its settings are.

#include <math.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-opt.h"
#include "ggml-rs.h"

enum { LEN = 8 };

static struct ggml_tensor * vector(struct ggml_context * ctx, int len) {
    return ggml_new_tensor_1d(ctx, GGML_TYPE_F32, len);
}

// Three steps of AdamW on two parameters. Everything is in one context, which has data or is left to the allocator.
static float trained_by_hand(bool no_alloc) {
    struct ggml_context * ctx = ggml_rs_init_growing(no_alloc);
    struct ggml_tensor * weights[] = { vector(ctx, LEN), vector(ctx, LEN) }, * settings = vector(ctx, 7);
    ggml_set_param(weights[0]);
    ggml_set_param(weights[1]);
    struct ggml_tensor * loss = ggml_sqrt(ctx, ggml_sum(ctx, ggml_exp(ctx, ggml_mul(ctx, weights[0], weights[1]))));
    ggml_set_loss(loss);
    struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, 64, true);
    ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(ctx, graph, NULL);
    for (int i = 0; i < 2; i++) {
        struct ggml_tensor * slope = ggml_graph_get_grad(graph, weights[i]);
        ggml_build_forward_expand(graph, ggml_opt_step_adamw(ctx, weights[i], slope, vector(ctx, LEN), vector(ctx, LEN), settings));
    }
    // Later nodes would take over any memory that the steps had given up.
    ggml_build_forward_expand(graph, ggml_repeat_4d(ctx, ggml_sin(ctx, weights[0]), LEN, 4, 1, 1));
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    CHECK(!no_alloc || ggml_gallocr_alloc_graph(allocator, graph));

    memcpy(settings->data, (const float[]){ 0.1f, 0.9f, 0.99f, 1e-8f, 0, 1, 1 }, ggml_nbytes(settings));
    ggml_set_f32(weights[0], 1);
    ggml_set_f32(weights[1], 2);
    ggml_graph_reset(graph);
    for (int step = 0; step < 3; step++) {
        CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_SUCCESS);
    }
    const float last_loss = ggml_get_f32_1d(loss, 0);
    ggml_gallocr_free(allocator);
    ggml_free(ctx);
    return last_loss;
}

// A learning rate of 0, then 1, then 2.
static struct ggml_opt_optimizer_params warm_up(void * epoch) {
    struct ggml_opt_optimizer_params params = ggml_opt_get_default_optimizer_params(NULL);
    params.sgd.alpha = (float)(*(int64_t *)epoch - 1);
    return params;
}

// A weight that starts at 0, after three epochs of one step with a gradient of 1.
static float fitted(ggml_opt_get_optimizer_params settings) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, NULL, 1, 64, false, true);
    struct ggml_context * ctx = ggml_rs_init_growing(true);
    struct ggml_tensor * weight = vector(ctx, 1), * input = vector(ctx, 1);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, cpu);
    ggml_set_param(ggml_set_zero(weight));
    ggml_opt_dataset_t dataset = ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 1, 0, 1, 1);
    ggml_set_f32(ggml_opt_dataset_data(dataset), 1);
    ggml_opt_fit(scheduler, ctx, input, ggml_mul(ctx, input, weight), dataset, GGML_OPT_LOSS_TYPE_SUM,
                 GGML_OPT_OPTIMIZER_TYPE_SGD, settings, 3, 1, 0, true);
    const float result = ggml_get_f32_1d(weight, 0);
    ggml_opt_dataset_free(dataset);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
    ggml_backend_sched_free(scheduler);
    ggml_backend_free(cpu);
    return result;
}

// Whether the last call was refused with a message that names `advice`.
static bool advises(const char * advice) {
    const bool does = ggml_rs_last_error() && strstr(ggml_rs_last_error_message(), advice);
    ggml_rs_clear_error();
    return does;
}

static void steps_that_rounding_would_lose_are_refused(enum ggml_type type) {
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * narrow = ggml_new_tensor_1d(ctx, type, LEN), * wide = vector(ctx, LEN), * other = vector(ctx, LEN);
    ggml_set_param(narrow);
    ggml_set_param(wide);
    CHECK(ggml_rs_is_failed(ggml_opt_step_sgd(ctx, narrow, other, vector(ctx, 2))) && advises("ggml_opt_init"));
    CHECK(ggml_rs_is_failed(ggml_opt_step_adamw(ctx, narrow, wide, other, other, vector(ctx, 7))) && advises("ggml_opt_init"));
    CHECK(ggml_rs_is_failed(ggml_opt_step_adamw(ctx, wide, other, other, narrow, vector(ctx, 7))) && advises("must be f32"));
    CHECK(!ggml_rs_is_failed(ggml_opt_step_sgd(ctx, wide, narrow, vector(ctx, 2))));
    ggml_free(ctx);
}

int main(void) {
    const float loss = trained_by_hand(false);
    CHECK(loss < sqrtf(LEN * expf(2)) && trained_by_hand(true) == loss);
    CHECK(fitted(warm_up) == -3);

    ggml_rs_set_recoverable(true);
    CHECK(fitted(ggml_opt_get_constant_optimizer_params) == 0 && advises("ggml_opt_get_default_optimizer_params"));
    steps_that_rounding_would_lose_are_refused(GGML_TYPE_F16);
    steps_that_rounding_would_lose_are_refused(GGML_TYPE_BF16);
}
