// MiniLM and ResNet-50 as a C programmer would write them, to time the Rust and Python examples against.
//
//     faces minilm FOLDER BATCH TOKENS | faces resnet FOLDER BATCH SIDE
//
// For each line of its input it runs the graph, and answers with the seconds and the sum of the result's magnitudes.

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-cpu.h"
#include "ggml-rs.h"

typedef struct ggml_tensor * Tensor;

static struct ggml_context * ctx;
static struct ggml_rs_checkpoint * checkpoint;
// The part of the model that `weight` looks in.
static char part[200];

static Tensor weight(const char * layer, const char * kind) {
    char name[400];
    snprintf(name, sizeof name, "%s%s.%s", part, layer, kind);
    return ggml_rs_checkpoint_tensor(checkpoint, name);
}

static Tensor linear(Tensor x, const char * layer) {
    return ggml_add(ctx, ggml_mul_mat(ctx, weight(layer, "weight"), x), weight(layer, "bias"));
}

static Tensor norm(Tensor x, const char * layer) {
    return ggml_add(ctx, ggml_mul(ctx, ggml_norm(ctx, x, 1e-12f), weight(layer, "weight")), weight(layer, "bias"));
}

// `ids` and `mask` are [tokens, batch].
static Tensor minilm(Tensor ids, Tensor mask) {
    enum { WIDTH = 384, HEADS = 12 };
    const int64_t tokens = ids->ne[0], batch = ids->ne[1];
    strcpy(part, "embeddings.");
    Tensor x = ggml_get_rows(ctx, weight("word_embeddings", "weight"), ggml_reshape_1d(ctx, ids, tokens * batch));
    x = ggml_add(ctx, x, ggml_view_1d(ctx, weight("token_type_embeddings", "weight"), WIDTH, 0));
    x = ggml_add(ctx, x, ggml_view_2d(ctx, weight("position_embeddings", "weight"), WIDTH, tokens, WIDTH * sizeof(float), 0));
    x = norm(x, "LayerNorm");
    mask = ggml_cast(ctx, mask, GGML_TYPE_F32);
    Tensor offsets = ggml_log(ctx, ggml_reshape_4d(ctx, mask, tokens, 1, 1, batch));
    offsets = ggml_cast(ctx, ggml_repeat_4d(ctx, offsets, tokens, tokens, 1, batch), GGML_TYPE_F16);
    for (int layer = 0; layer < 6; layer++) {
        snprintf(part, sizeof part, "encoder.layer.%d.", layer);
        const char * names[] = { "attention.self.query", "attention.self.key", "attention.self.value" };
        Tensor qkv[3];
        for (int i = 0; i < 3; i++) {
            qkv[i] = ggml_permute(ctx, ggml_reshape_4d(ctx, linear(x, names[i]), WIDTH / HEADS, HEADS, tokens, batch), 0, 2, 1, 3);
        }
        Tensor mixed = ggml_flash_attn_ext(ctx, qkv[0], qkv[1], qkv[2], offsets, 1 / sqrtf(WIDTH / HEADS), 0, 0);
        mixed = linear(ggml_reshape_2d(ctx, mixed, WIDTH, tokens * batch), "attention.output.dense");
        x = norm(ggml_add(ctx, x, mixed), "attention.output.LayerNorm");
        x = norm(ggml_add(ctx, x, linear(ggml_gelu_erf(ctx, linear(x, "intermediate.dense")), "output.dense")), "output.LayerNorm");
    }
    x = ggml_mul(ctx, ggml_reshape_3d(ctx, x, WIDTH, tokens, batch), ggml_reshape_3d(ctx, mask, 1, tokens, batch));
    return ggml_l2_norm(ctx, ggml_reshape_2d(ctx, ggml_sum_rows(ctx, ggml_cont(ctx, ggml_transpose(ctx, x))), WIDTH, batch), 0);
}

static Tensor convolve(Tensor x, int stride, const char * format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(part, sizeof part, format, arguments);
    va_end(arguments);
    Tensor kernel = weight("convolution", "weight");
    const int pad = (int)kernel->ne[0] / 2;
    x = ggml_conv_2d_direct(ctx, kernel, x, stride, stride, pad, pad, 1, 1);
    const char * layer = "normalization";
    return ggml_rs_batch_norm(ctx, x, 2, weight(layer, "weight"), weight(layer, "bias"), weight(layer, "running_mean"),
                              weight(layer, "running_var"), 1e-5f);
}

static Tensor resnet(Tensor x) {
    x = ggml_pool_2d(ctx, ggml_relu(ctx, convolve(x, 2, "resnet.embedder.embedder.")), GGML_OP_POOL_MAX, 3, 3, 2, 2, 1, 1);
    const int depths[] = { 3, 4, 6, 3 };
    for (int stage = 0; stage < 4; stage++) {
        for (int index = 0; index < depths[stage]; index++) {
            const char * format = "resnet.encoder.stages.%d.layers.%d.%s.";
            const int stride = stage > 0 && index == 0 ? 2 : 1;
            Tensor y = ggml_relu(ctx, convolve(x, 1, format, stage, index, "layer.0"));
            y = convolve(ggml_relu(ctx, convolve(y, stride, format, stage, index, "layer.1")), 1, format, stage, index, "layer.2");
            x = ggml_relu(ctx, ggml_add(ctx, y, index == 0 ? convolve(x, stride, format, stage, index, "shortcut") : x));
        }
    }
    part[0] = 0;
    Tensor means = ggml_mean(ctx, ggml_reshape_3d(ctx, x, x->ne[0] * x->ne[1], x->ne[2], x->ne[3]));
    return linear(ggml_reshape_2d(ctx, means, x->ne[2], x->ne[3]), "classifier.1");
}

int main(int argc, char ** argv) {
    GGML_ASSERT(argc == 5 && (checkpoint = ggml_rs_checkpoint_load(argv[2], NULL, NULL)));
    const bool is_text = strcmp(argv[1], "minilm") == 0;
    const int batch = atoi(argv[3]), size = atoi(argv[4]);
    ctx = ggml_rs_init_growing(true);
    Tensor input = is_text ? ggml_new_tensor_2d(ctx, GGML_TYPE_I32, size, batch) : ggml_new_tensor_4d(ctx, GGML_TYPE_F32, size, size, 3, batch);
    Tensor mask = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, size, batch);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, (int)ggml_rs_array_threads(-1));
    GGML_ASSERT(ggml_backend_alloc_ctx_tensors(ctx, cpu));
    ggml_set_i32(mask, 1);
    if (is_text) {
        for (int i = 0; i < batch * size; i++) {
            ggml_set_i32_1d(input, i, 1000 + i);
        }
    } else {
        ggml_rs_fill_normal(input, 1, 0, 1);
    }

    Tensor result = is_text ? minilm(input, mask) : resnet(input);
    ggml_set_output(result);
    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    GGML_ASSERT(ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_cpu_buffer_type()), graph));
    while (getchar() == '\n') {
        const int64_t start = ggml_time_us();
        GGML_ASSERT(ggml_backend_graph_compute(cpu, graph) == GGML_STATUS_SUCCESS);
        const double seconds = (double)(ggml_time_us() - start) / 1e6;
        double sum = 0;
        for (int i = 0; i < ggml_nelements(result); i++) {
            sum += fabsf(ggml_get_f32_1d(result, i));
        }
        printf("%g %.7g\n", seconds, sum);
        fflush(stdout);
    }
}
