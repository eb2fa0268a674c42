// A transformer block on a meta device over one to three CPU devices gives what it gives on the CPU alone.

#include <math.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"

enum { HEAD = 8, KV_HEADS = 3, GROUP = 2, WIDTH = 16, TOKENS = 5, HIDDEN = 6, EXPERTS = 3, USED = 2 };
enum { KV = HEAD * KV_HEADS, Q = KV * GROUP, RESULT = WIDTH * TOKENS };

// How many thirds of each split dimension each device gets.
struct split {
    int devices, thirds[3];
};

static int gathers;

static void count_gathers(enum ggml_log_level level, const char * text, void * user_data) {
    (void)user_data;
    if (level == GGML_LOG_LEVEL_DEBUG) {
        gathers += strstr(text, "gathering") != NULL;
    } else {
        fputs(text, stderr);
    }
}

static struct ggml_backend_meta_split_state split_by_name(const struct ggml_tensor * tensor, void * user_data) {
    const struct split * split = (const struct split *)user_data;
    struct ggml_backend_meta_split_state state;
    memset(&state, 0, sizeof state);
    state.axis = tensor->name[0] == '0'   ? GGML_BACKEND_SPLIT_AXIS_0
                 : tensor->name[0] == '1' ? GGML_BACKEND_SPLIT_AXIS_1
                 : tensor->name[0] == '+' ? GGML_BACKEND_SPLIT_AXIS_PARTIAL
                                          : GGML_BACKEND_SPLIT_AXIS_MIRRORED;
    if (state.axis <= GGML_BACKEND_SPLIT_AXIS_1) {
        const bool fused = strstr(tensor->name, "qkv") != NULL;
        const int64_t lengths[2] = { fused ? Q : tensor->ne[state.axis], KV };
        state.n_segments = fused ? 2 : 1;
        for (uint32_t segment = 0; segment < state.n_segments; segment++) {
            state.nr[segment] = 1 + segment;
            for (int device = 0; device < split->devices; device++) {
                state.ne[segment * split->devices + device] = lengths[segment] / 3 * split->thirds[device];
            }
        }
    }
    return state;
}

static struct ggml_tensor * leaf(struct ggml_context * ctx, const char * name, int64_t ne0, int64_t ne1, int64_t ne2) {
    return ggml_set_name(ggml_new_tensor_3d(ctx, GGML_TYPE_F32, ne0, ne1, ne2), name);
}

// Writes in pieces that ignore the rows and the shares, and reads back.
static void fill(struct ggml_tensor * tensor) {
    static float values[4096], found[4096];
    const size_t size = ggml_nbytes(tensor), first = size / 7;
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) {
        values[i] = sinf((float)(i * i % 1009 + size)) / 2;
    }
    ggml_backend_tensor_set(tensor, values, 0, first);
    ggml_backend_tensor_set(tensor, (char *)values + first, first, size - first);
    ggml_backend_tensor_get(tensor, found, 0, size);
    CHECK(memcmp(values, found, size) == 0);
}

// With `awkward`, the block has ALiBi and a norm across the heads, which no device can compute from its own share.
static void run(ggml_backend_dev_t device, bool awkward, float result[RESULT]) {
    const struct ggml_init_params params = { 1 << 20, NULL, true };
    struct ggml_context *model = ggml_init(params), *ctx = ggml_init(params);
    struct ggml_tensor *x = leaf(model, "x", WIDTH, TOKENS, 1), *qkv = leaf(model, "1 qkv", WIDTH, Q + 2 * KV, 1),
                       *cache = leaf(model, "0 cache", KV, 2 * TOKENS, 1), *out = leaf(model, "0 out", Q, WIDTH, 1),
                       *mask = leaf(model, "mask", TOKENS, TOKENS, 1), *shares = leaf(model, "shares", 1, USED, TOKENS),
                       *up = leaf(model, "1 up", WIDTH, HIDDEN, EXPERTS), *down = leaf(model, "0 down", HIDDEN, WIDTH, EXPERTS),
                       *bias = leaf(model, "+ bias", WIDTH, EXPERTS, 1), *head = leaf(model, "1 head", WIDTH, 3 * WIDTH, 1);
    struct ggml_tensor * ids = ggml_new_tensor_2d(model, GGML_TYPE_I32, USED, TOKENS);
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    ggml_backend_buffer_t weights = ggml_backend_alloc_ctx_tensors(model, backend);
    for (struct ggml_tensor * tensor = x; tensor != ids; tensor = ggml_get_next_tensor(model, tensor)) {
        fill(tensor);
    }
    const int32_t chosen[USED * TOKENS] = { 0, 1, 2, 0, 1, 2, 0, 2, 2, 1 };
    ggml_backend_tensor_set(ids, chosen, 0, sizeof chosen);

    struct ggml_tensor * fused = ggml_mul_mat(ctx, qkv, x);
    const size_t head_bytes = HEAD * sizeof(float), row = fused->nb[1];
    struct ggml_tensor * q = ggml_view_3d(ctx, fused, HEAD, Q / HEAD, TOKENS, head_bytes, row, 0);
    struct ggml_tensor * k = ggml_view_3d(ctx, fused, HEAD, KV_HEADS, TOKENS, head_bytes, row, Q * sizeof(float));
    struct ggml_tensor * v = ggml_view_3d(ctx, fused, HEAD, KV_HEADS, TOKENS, head_bytes, row, (Q + KV) * sizeof(float));
    k = ggml_cpy(ctx, ggml_rms_norm(ctx, k, 1e-5f), ggml_view_1d(ctx, cache, KV * TOKENS, 3 * cache->nb[1]));
    k = ggml_permute(ctx, ggml_reshape_3d(ctx, k, HEAD, KV_HEADS, TOKENS), 0, 2, 1, 3);
    v = ggml_permute(ctx, ggml_cast(ctx, v, GGML_TYPE_F16), 0, 2, 1, 3);
    mask = ggml_cast(ctx, mask, GGML_TYPE_F16);
    struct ggml_tensor * y = ggml_flash_attn_ext(ctx, ggml_permute(ctx, q, 0, 2, 1, 3), k, v, mask, 1, awkward ? 8 : 0, 0);
    y = ggml_reshape_2d(ctx, y, Q, TOKENS);
    x = ggml_add(ctx, ggml_mul_mat(ctx, out, y), x);

    y = ggml_silu(ctx, ggml_mul_mat_id(ctx, up, ggml_reshape_3d(ctx, x, WIDTH, 1, TOKENS), ids));
    y = ggml_mul_mat_id(ctx, down, awkward ? ggml_rms_norm(ctx, y, 1e-5f) : y, ids);
    y = ggml_mul(ctx, ggml_add_id(ctx, y, bias, ids), shares);
    y = ggml_add(ctx, ggml_view_2d(ctx, y, WIDTH, TOKENS, y->nb[2], 0), ggml_view_2d(ctx, y, WIDTH, TOKENS, y->nb[2], y->nb[1]));
    y = ggml_mul_mat(ctx, head, ggml_rms_norm(ctx, ggml_add(ctx, y, x), 1e-5f));

    struct ggml_cgraph * graph = graph_of(ctx, y);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_dev_buffer_type(device));
    CHECK(ggml_gallocr_alloc_graph(allocator, graph) && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(y, result, 20, RESULT * sizeof(float));

    ggml_gallocr_free(allocator);
    ggml_backend_buffer_free(weights);
    ggml_backend_free(backend);
    ggml_free(ctx);
    ggml_free(model);
}

int main(void) {
    static struct split splits[] = { { 1, { 3 } }, { 2, { 1, 2 } }, { 2, { 0, 3 } }, { 3, { 1, 1, 1 } }, { 3, { 0, 2, 1 } } };
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), members[3] = { cpu, cpu, cpu };
    ggml_log_set(count_gathers, NULL);
    for (int awkward = 0; awkward < 2; awkward++) {
        float expected[RESULT], found[RESULT];
        run(cpu, awkward, expected);
        for (size_t i = 0; i < sizeof splits / sizeof *splits; i++) {
            run(ggml_backend_meta_device(members, splits[i].devices, split_by_name, &splits[i]), awkward, found);
            for (int k = 0; k < RESULT; k++) {
                CHECK(fabsf(found[k] - expected[k]) < 1e-4f);
            }
        }
        CHECK((gathers > 0) == awkward);
    }
    return 0;
}
