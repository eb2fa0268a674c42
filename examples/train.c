// Trains a small network with layer norm and GELU to tell the black squares of a 2 x 2 checkerboard from the white,
// in rounds. Each saves it as GGUF, loads it again, checks that it gives the same answers, and goes on with that copy.
//
//     cc train.c -lggml -lggml-cpu -lggml-base -lm && ./a.out [model.gguf]

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-cpu.h"
#include "ggml-opt.h"
#include "ggml-rs.h"
#include "ggml.h"
#include "gguf.h"

enum { INPUTS = 2, HIDDEN = 16, CLASSES = 2, BATCH = 128, STEPS = 50, ROUNDS = 3, THREADS = 2 };

static float uniform(void) {
    return 2 * (float)rand() / (float)RAND_MAX - 1;
}

static void add_weights(struct ggml_context * model, const char * name, int columns, int rows, float mean, float range) {
    struct ggml_tensor * weights = ggml_set_name(ggml_new_tensor_2d(model, GGML_TYPE_F32, columns, rows), name);
    for (int i = 0; i < columns * rows; i++) {
        ggml_set_f32_1d(weights, i, mean + range * uniform());
    }
}

static struct ggml_context * new_model(void) {
    struct ggml_context * model = ggml_rs_init_growing(false);
    add_weights(model, "hidden.weight", INPUTS, HIDDEN, 0, 1);
    add_weights(model, "hidden.bias", HIDDEN, 1, 0, 0.5f);
    add_weights(model, "norm.weight", HIDDEN, 1, 1, 0);
    add_weights(model, "norm.bias", HIDDEN, 1, 0, 0);
    add_weights(model, "output.weight", HIDDEN, CLASSES, 0, 0.25f);
    return model;
}

// The weights are found by name, so this serves a new model and a loaded one alike.
static struct ggml_tensor * logits(struct ggml_context * ctx, struct ggml_context * model, struct ggml_tensor * x) {
    x = ggml_add(ctx, ggml_mul_mat(ctx, ggml_get_tensor(model, "hidden.weight"), x), ggml_get_tensor(model, "hidden.bias"));
    x = ggml_mul(ctx, ggml_norm(ctx, x, 1e-5f), ggml_get_tensor(model, "norm.weight"));
    x = ggml_gelu(ctx, ggml_add(ctx, x, ggml_get_tensor(model, "norm.bias")));
    return ggml_mul_mat(ctx, ggml_get_tensor(model, "output.weight"), x);
}

// Random points, and for each a row with a 1 at its class: whether its coordinates differ in sign.
static void draw_batch(struct ggml_tensor * points, struct ggml_tensor * labels) {
    ggml_set_zero(labels);
    for (int i = 0; i < BATCH; i++) {
        const float x = uniform(), y = uniform();
        ggml_set_f32_nd(points, 0, i, 0, 0, x);
        ggml_set_f32_nd(points, 1, i, 0, 0, y);
        ggml_set_f32_nd(labels, x * y < 0, i, 0, 0, 1);
    }
}

static void train(struct ggml_context * ctx, struct ggml_context * model, struct ggml_tensor * points, struct ggml_tensor * labels) {
    // A loaded context also holds a "binary blob" with all the data. Unlike ggml_get_next_tensor, this passes over it.
    for (struct ggml_tensor * w = NULL; (w = ggml_rs_next_weight(model, w));) {
        ggml_set_param(w);
    }
    struct ggml_tensor * loss = ggml_cross_entropy_loss(ctx, logits(ctx, model, points), labels);
    ggml_set_loss(loss);
    struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, GGML_DEFAULT_GRAPH_SIZE, true);
    ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(ctx, graph, NULL);

    // The updates come after the whole backward pass, which still needs the old weights.
    struct ggml_tensor * settings = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 7);
    for (struct ggml_tensor * w = NULL; (w = ggml_rs_next_weight(model, w));) {
        struct ggml_tensor * mean = ggml_dup_tensor(ctx, w), * square = ggml_dup_tensor(ctx, w);
        ggml_build_forward_expand(graph, ggml_opt_step_adamw(ctx, w, ggml_graph_get_grad(graph, w), mean, square, settings));
    }
    ggml_graph_reset(graph);

    for (int step = 1; step <= STEPS; step++) {
        const float rate = 0.03f, beta1 = 0.9f, beta2 = 0.999f, eps = 1e-8f, decay = 0;
        const float adamw[] = { rate, beta1, beta2, eps, decay, 1 / (1 - powf(beta1, (float)step)), 1 / (1 - powf(beta2, (float)step)) };
        memcpy(settings->data, adamw, sizeof adamw);
        draw_batch(points, labels);
        GGML_ASSERT(ggml_graph_compute_with_ctx(ctx, graph, THREADS) == GGML_STATUS_SUCCESS);
        if (step == 1 || step == STEPS) {
            printf("step %3d: loss %.3f\n", step, ggml_get_f32_1d(loss, 0));
        }
    }
}

static bool save(struct ggml_context * model, const char * path) {
    struct gguf_context * file = gguf_init_empty();
    gguf_set_val_str(file, "general.architecture", "checkerboard");
    for (struct ggml_tensor * w = NULL; (w = ggml_rs_next_weight(model, w));) {
        gguf_add_tensor(file, w);
    }
    const bool saved = gguf_write_to_file(file, path, false);
    gguf_free(file);
    return saved;
}

// NULL if the file cannot be read; the reason has then been logged.
static struct ggml_context * load(const char * path) {
    struct ggml_context * model = NULL;
    gguf_free(gguf_init_from_file(path, (struct gguf_init_params){ .ctx = &model }));
    return model;
}

static struct ggml_tensor * computed(struct ggml_context * ctx, struct ggml_tensor * result) {
    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    GGML_ASSERT(ggml_graph_compute_with_ctx(ctx, graph, THREADS) == GGML_STATUS_SUCCESS);
    return result;
}

int main(int argc, char ** argv) {
    const char * path = argc > 1 ? argv[1] : "checkerboard.gguf";
    struct ggml_context * ctx = ggml_rs_init_growing(false), * model = new_model();
    struct ggml_tensor * points = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, INPUTS, BATCH);
    struct ggml_tensor * labels = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, CLASSES, BATCH);
    bool same = true;
    int right = 0;
    for (int round = 0; round < ROUNDS && same; round++) {
        train(ctx, model, points, labels);
        struct ggml_context * loaded = save(model, path) ? load(path) : NULL;
        if (!loaded) {
            return EXIT_FAILURE;
        }
        draw_batch(points, labels);
        struct ggml_tensor * before = computed(ctx, logits(ctx, model, points));
        struct ggml_tensor * after = computed(ctx, logits(ctx, loaded, points));
        same = memcmp(before->data, after->data, ggml_nbytes(after)) == 0;
        right = ggml_get_i32_1d(computed(ctx, ggml_count_equal(ctx, ggml_argmax(ctx, after), ggml_argmax(ctx, labels))), 0);
        printf("Loaded from %s, it classifies %d of %d new points, with %s logits as before.\n", path, right, BATCH,
               same ? "the same" : "other");
        ggml_free(model);
        model = loaded;
    }
    ggml_free(model);
    ggml_free(ctx);
    return same && right >= 0.9 * BATCH ? EXIT_SUCCESS : EXIT_FAILURE;
}
