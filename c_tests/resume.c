// What ggml-rs.h adds to ggml-opt.h: class indices, a last partial batch, clipping, and stopping and resuming.

#include <math.h>

#include "check.h"
#include "ggml-rs.h"

enum { INPUTS = 3, CLASSES = 4, POINTS = 10, IGNORED = -100 };
static const int32_t LABELS[POINTS] = { 0, 1, 2, 3, IGNORED, 1, 0, 2, 3, 1 };

struct run {
    struct ggml_context * model, * nodes;
    struct ggml_tensor * weight;
    ggml_backend_t cpu;
    ggml_backend_buffer_t buffer;
    ggml_backend_sched_t sched;
    ggml_opt_dataset_t dataset;
    ggml_opt_context_t opt;
    ggml_opt_result_t result;
};

static struct run start(int batch, int period, enum ggml_opt_optimizer_type optimizer) {
    struct run run = { .model = ggml_rs_init_growing(true), .nodes = ggml_rs_init_growing(true), .cpu = ggml_backend_cpu_init() };
    struct ggml_tensor * inputs = ggml_new_tensor_2d(run.model, GGML_TYPE_F32, INPUTS, batch);
    run.weight = ggml_set_name(ggml_new_tensor_2d(run.model, GGML_TYPE_F32, INPUTS, CLASSES), "weight");
    ggml_set_param(run.weight);
    run.buffer = ggml_backend_alloc_ctx_tensors(run.model, run.cpu);
    ggml_set_zero(run.weight);
    run.dataset = ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_I32, INPUTS, 1, POINTS, 1);
    ggml_rs_fill_normal(ggml_opt_dataset_data(run.dataset), 1, 0, 1);
    ggml_backend_tensor_set(ggml_opt_dataset_labels(run.dataset), LABELS, 0, sizeof LABELS);

    run.sched = ggml_backend_sched_new(&run.cpu, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
    struct ggml_opt_params params = ggml_opt_default_params(run.sched, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
    params.ctx_compute = run.nodes;
    params.inputs = inputs;
    params.outputs = ggml_rs_linear(run.nodes, inputs, run.weight, NULL);
    params.opt_period = period;
    params.optimizer = optimizer;
    run.opt = ggml_rs_opt_init_classes(params, IGNORED);
    run.result = ggml_opt_result_init();
    return run;
}

static void epochs(struct run run, int count) {
    while (count--) {
        ggml_opt_dataset_shuffle(run.opt, run.dataset, -1);
        ggml_opt_epoch(run.opt, run.dataset, run.result, NULL, -1, NULL, NULL);
    }
}

static void finish(struct run run, float weights[INPUTS * CLASSES]) {
    ggml_backend_tensor_get(run.weight, weights, 0, ggml_nbytes(run.weight));
    ggml_opt_result_free(run.result);
    ggml_opt_free(run.opt);
    ggml_opt_dataset_free(run.dataset);
    ggml_backend_sched_free(run.sched);
    ggml_backend_buffer_free(run.buffer);
    ggml_backend_free(run.cpu);
    ggml_free(run.nodes);
    ggml_free(run.model);
}

// One step from zero, where every class is equally likely. The batch is larger than the dataset.
static void a_partial_batch_gives_the_gradient_of_its_datapoints(float max_norm) {
    struct run run = start(16, 1, GGML_OPT_OPTIMIZER_TYPE_SGD);
    ggml_rs_opt_clip_gradients(run.opt, max_norm);
    ggml_opt_epoch(run.opt, run.dataset, run.result, NULL, -1, NULL, NULL);
    double loss, accuracy, gradient[INPUTS * CLASSES] = { 0 }, squares = 0;
    ggml_opt_result_loss(run.result, &loss, NULL);
    ggml_opt_result_accuracy(run.result, &accuracy, NULL);
    // Among equal logits the last is predicted.
    CHECK(fabs(loss - log(CLASSES)) < 1e-6 && fabs(accuracy - 2.0 / (POINTS - 1)) < 1e-9);
    CHECK(ggml_nelements(ggml_opt_labels(run.opt)) == 16);

    const float * points = ggml_get_data_f32(ggml_opt_dataset_data(run.dataset));
    for (int i = 0; i < INPUTS * CLASSES; i++) {
        for (int point = 0; point < POINTS; point++) {
            const double slope = LABELS[point] == IGNORED ? 0 : 1.0 / CLASSES - (LABELS[point] == i / INPUTS);
            gradient[i] += slope * points[point * INPUTS + i % INPUTS] / (POINTS - 1);
        }
        squares += gradient[i] * gradient[i];
    }
    CHECK(sqrt(squares) > max_norm);
    float weights[INPUTS * CLASSES];
    finish(run, weights);
    for (int i = 0; i < INPUTS * CLASSES; i++) {
        CHECK(fabs(weights[i] / -1e-3 - gradient[i] * (max_norm > 0 ? max_norm / sqrt(squares) : 1)) < 1e-5);
    }
}

// An epoch has three batches, so with a period of 2 the stop falls between two steps.
static void training_resumes_to_the_same_bits(int period) {
    float whole[INPUTS * CLASSES], stopped[INPUTS * CLASSES], resumed[INPUTS * CLASSES];
    struct run run = start(4, period, GGML_OPT_OPTIMIZER_TYPE_ADAMW);
    epochs(run, 7);
    finish(run, whole);

    run = start(4, period, GGML_OPT_OPTIMIZER_TYPE_ADAMW);
    epochs(run, 3);
    CHECK(ggml_rs_opt_save(run.opt, run.model, run.dataset, "state.safetensors"));
    finish(run, stopped);

    run = start(4, period, GGML_OPT_OPTIMIZER_TYPE_ADAMW);
    CHECK(!ggml_rs_opt_load(run.opt, run.model, run.dataset, "missing.safetensors"));
    CHECK(ggml_rs_opt_load(run.opt, run.model, run.dataset, "state.safetensors"));
    epochs(run, 4);
    finish(run, resumed);
    CHECK(memcmp(whole, resumed, sizeof whole) == 0 && memcmp(whole, stopped, sizeof whole) != 0);
}

// data/three_epochs.safetensors is the state that the test above saves with a period of 2.
static void a_state_of_an_earlier_release_still_resumes(void) {
    char path[4096];
    snprintf(path, sizeof path, "%.*sdata/three_epochs.safetensors", (int)(strlen(__FILE__) - strlen("resume.c")), __FILE__);
    float whole[INPUTS * CLASSES], resumed[INPUTS * CLASSES];
    struct run run = start(4, 2, GGML_OPT_OPTIMIZER_TYPE_ADAMW);
    epochs(run, 7);
    finish(run, whole);
    run = start(4, 2, GGML_OPT_OPTIMIZER_TYPE_ADAMW);
    CHECK(ggml_rs_opt_load(run.opt, run.model, run.dataset, path));
    epochs(run, 4);
    finish(run, resumed);
    for (int i = 0; i < INPUTS * CLASSES; i++) {
        CHECK(fabsf(whole[i] - resumed[i]) < 1e-6f);
    }
}

int main(void) {
    a_partial_batch_gives_the_gradient_of_its_datapoints(0);
    a_partial_batch_gives_the_gradient_of_its_datapoints(0.1f);
    training_resumes_to_the_same_bits(1);
    training_resumes_to_the_same_bits(2);
    a_state_of_an_earlier_release_still_resumes();
}
