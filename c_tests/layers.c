// The layers and checkpoints of ggml-rs.h on plain tensors. python/tests compares the same code with NumPy.

#include <math.h>

#include "check.h"
#include "ggml-rs.h"

#define HOLDS(result, ...) holds(ctx, result, (const float[]){ __VA_ARGS__ }, sizeof (const float[]){ __VA_ARGS__ } / sizeof(float))

static bool holds(struct ggml_context * ctx, struct ggml_tensor * result, const float * expected, int count) {
    bool same = compute(ctx, result) == GGML_STATUS_SUCCESS && ggml_nelements(result) == count;
    for (int i = 0; same && i < count; i++) {
        same = fabsf(ggml_get_f32_1d(result, i) - expected[i]) < 1e-5f;
    }
    return same;
}

static bool refused_with(const char * words) {
    const bool found = strstr(ggml_rs_last_error_message(), words) != NULL;
    ggml_rs_clear_error();
    return found;
}

static void layers(struct ggml_context * ctx) {
    // 0 1, 2 3
    struct ggml_tensor * x = counting(ctx, 2, 2), * pair = counting(ctx, 2, 1), * ids = ggml_cast(ctx, pair, GGML_TYPE_I32);
    struct ggml_tensor * ones = ggml_fill(ctx, pair, 1);
    CHECK(HOLDS(ggml_rs_linear(ctx, x, x, pair), 1, 4, 3, 14));
    CHECK(HOLDS(ggml_rs_layer_norm(ctx, x, NULL, pair, 0), -1, 2, -1, 2));
    CHECK(HOLDS(ggml_rs_batch_norm(ctx, x, 1, ones, ones, pair, ones, 3), 1, 1.5f, 1.5f, 2));
    CHECK(HOLDS(ggml_rs_embedding(ctx, ggml_new_i32(ctx, 1), x), 2, 3));
    CHECK(HOLDS(ggml_rs_attention(ctx, x, x, x, ids, NULL, 1, false, 0), 2, 3, 2, 3));
    CHECK(HOLDS(ggml_rs_reduce(ctx, x, GGML_RS_REDUCTION_SUM, 1 << 1), 2, 4));
    CHECK(HOLDS(ggml_rs_maximum(ctx, ggml_new_f32(ctx, 1.5f), x), 1.5f, 1.5f, 2, 3));
    CHECK(HOLDS(ggml_rs_where(ctx, ggml_rs_combine(ctx, x, GGML_RS_BINARY_LESS_EQUAL, ones), ones, x), 1, 1, 2, 3));
    CHECK(HOLDS(ggml_rs_dropout(ctx, x, ggml_scale(ctx, x, 0.25f), 0.5f), 0, 0, 4, 6));
    CHECK(HOLDS(ggml_rs_cross_entropy(ctx, x, ids, 0), logf(1 + expf(-1))));
    CHECK(HOLDS(ggml_rs_clip_factor(ctx, 2, (struct ggml_tensor *[]){ x, ones }, 2), 0.5f));

    struct ggml_tensor * noise = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 10000), * mean = ggml_mean(ctx, noise);
    ggml_rs_fill_uniform(noise, 1, 2, 4);
    CHECK(compute(ctx, mean) == GGML_STATUS_SUCCESS && fabsf(ggml_get_f32_1d(mean, 0) - 3) < 0.03f);
    ggml_rs_fill_normal(noise, 1, -5, 0.5f);
    CHECK(compute(ctx, mean) == GGML_STATUS_SUCCESS && fabsf(ggml_get_f32_1d(mean, 0) + 5) < 0.03f);

    // Unlike ggml_add, it does not tile.
    CHECK(ggml_rs_is_failed(ggml_rs_combine(ctx, counting(ctx, 2, 4), GGML_RS_BINARY_ADD, x)) && refused_with("broadcast"));
}

static void checkpoints(struct ggml_context * ctx) {
    const char * name = "resnet.encoder.stages.0.layers.0.shortcut.normalization.running_mean";
    struct ggml_rs_checkpoint * written = ggml_rs_checkpoint_new();
    ggml_rs_checkpoint_set_tensor(written, name, ggml_transpose(ctx, counting(ctx, 2, 2)));
    ggml_rs_checkpoint_set_tensor(written, "dense.weight", counting(ctx, 32, 16));
    CHECK(!ggml_rs_checkpoint_save(written, "layers.gguf") && refused_with(name));
    CHECK(ggml_rs_checkpoint_save(written, "layers.safetensors"));
    ggml_rs_checkpoint_free(written);

    struct ggml_rs_checkpoint * loaded = ggml_rs_checkpoint_load("layers.safetensors", "q8_0", NULL);
    CHECK(strcmp(ggml_rs_checkpoint_name(loaded, 1), name) == 0 && !ggml_rs_checkpoint_name(loaded, 2));
    CHECK(HOLDS(ggml_cont(ctx, ggml_rs_checkpoint_tensor(loaded, name)), 0, 2, 1, 3));
    struct ggml_tensor * weight = ggml_rs_checkpoint_tensor(loaded, "dense.weight");
    CHECK(weight->type == GGML_TYPE_Q8_0 && strcmp(ggml_backend_buffer_name(weight->buffer), "CPU_REPACK") == 0);
    ggml_rs_checkpoint_tensor(loaded, "dense.wieght");
    CHECK(refused_with("the nearest names are \"dense.weight\""));
    ggml_add(ctx, ggml_relu(ctx, ggml_mul_mat(ctx, weight, counting(ctx, 32, 1))), counting(ctx, 5, 1));
    CHECK(refused_with("the nearest weight is 'dense.weight'"));
    ggml_rs_checkpoint_free(loaded);
}

int main(void) {
    struct ggml_context * ctx = new_context();
    ggml_rs_set_recoverable(true);
    layers(ctx);
    checkpoints(ctx);
    ggml_free(ctx);
}
