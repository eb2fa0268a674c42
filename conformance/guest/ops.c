// Computes a small graph for each op on the CPU device, and prints a line of results for each.
// `installed` builds it on a host's own headers, with HAS_name for each of its functions, and runs it with and without us.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml.h"

typedef struct ggml_tensor tensor;
static struct ggml_context * c;
static ggml_backend_t        cpu;

// Uniform in [-1, 1).
static float next(void) {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (float) (state >> 8) / (1 << 23) - 1;
}

static tensor * typed(enum ggml_type type, int a, int b, int d, int e) { return ggml_new_tensor_4d(c, type, a, b, d, e); }
static tensor * f32(int a, int b, int d, int e) { return typed(GGML_TYPE_F32, a, b, d, e); }
static tensor * f16(int a, int b, int d, int e) { return typed(GGML_TYPE_F16, a, b, d, e); }
static tensor * x(void) { return f32(32, 5, 3, 2); }
static tensor * image(void) { return f32(9, 7, 4, 1); }
static tensor * positive(tensor * t) { return ggml_exp(c, t); }
// Each row counts down to 0, so its indices differ.
static tensor * indices(int count, int rows) { return typed(GGML_TYPE_I32, count, rows, 1, 1); }

static void fill(tensor * t) {
    size_t  count  = ggml_nelements(t);
    float * values = malloc(count * sizeof(float));
    char *  bytes  = malloc(ggml_nbytes(t));
    for (size_t i = 0; i < count; i++) {
        int64_t index = t->ne[0] - 1 - i % t->ne[0];
        values[i]     = next();
        if (t->type == GGML_TYPE_I32) ((int32_t *) bytes)[i] = index;
        if (t->type == GGML_TYPE_I64) ((int64_t *) bytes)[i] = index;
    }
    // Under the command, the plain call would reach our quantizers, and give other weights than the bare program has.
    Dl_info host;
    dladdr(ggml_init, &host);
    typeof(&ggml_quantize_chunk) quantize = dlsym(dlopen(host.dli_fname, RTLD_LAZY), "ggml_quantize_chunk");
    if (t->type != GGML_TYPE_I32 && t->type != GGML_TYPE_I64) quantize(t->type, values, bytes, 0, count / t->ne[0], t->ne[0], NULL);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(values), free(bytes);
}

static void print(const char * name, tensor * result) {
    struct ggml_cgraph * graph = ggml_new_graph(c);
    if (result->type == GGML_TYPE_F16) result = ggml_cast(c, result, GGML_TYPE_F32);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, cpu);
    for (tensor * t = ggml_get_first_tensor(c); t; t = ggml_get_next_tensor(c, t)) {
        if (t->op == GGML_OP_NONE && !t->view_src) fill(t);
    }
    if (ggml_backend_graph_compute(cpu, graph) != GGML_STATUS_SUCCESS) exit(1);
    printf("result %s:", name);
    for (int i = 0; i < ggml_nelements(result); i++) {
        printf(" %g", result->type == GGML_TYPE_I32 ? (float) ((int32_t *) result->data)[i] : ((float *) result->data)[i]);
    }
    puts("");
    ggml_backend_buffer_free(buffer);
    ggml_reset(c);
}

#define CASE(result) print(#result, result)
#define UNARY(name)  CASE(ggml_##name(c, x()))
#define BINARY(name) CASE(ggml_##name(c, x(), positive(f32(32, 1, 3, 1))))
#define GLU(name)    CASE(ggml_##name(c, x())), CASE(ggml_##name##_swapped(c, x())), CASE(ggml_##name##_split(c, x(), x()))
// Later versions take one more argument, which earlier ones ignore.
#define CALL(function, ...) ((tensor * (*) ()) function)(c, __VA_ARGS__)

static tensor * rope(int mode, float extension) {
    int sections[4] = { 6, 5, 5, 0 };
    if (mode < 8) return ggml_rope_ext(c, f32(64, 3, 5, 1), indices(5, 1), positive(f32(16, 1, 1, 1)), 32, mode, 512, 100, 0.5, extension, 1.1, 32, 1);
    return ggml_rope_multi(c, f32(64, 3, 5, 1), indices(20, 1), NULL, 32, sections, mode, 512, 100, 1, 0, 1, 32, 1);
}

static tensor * attention(enum ggml_type cache, float bias, float cap, bool sinks) {
    tensor * result = ggml_flash_attn_ext(c, f32(64, 3, 4, 1), typed(cache, 64, 256, 2, 1), typed(cache, 64, 256, 2, 1), f16(256, 64, 1, 1), 0.2, bias, cap);
    if (sinks) ggml_flash_attn_ext_add_sinks(result, f32(4, 1, 1, 1));
    return result;
}

static tensor * scan(int rates, int groups, int64_t kept) {
    tensor * a = ggml_neg(c, positive(f32(rates, 4, 1, 1)));
    return CALL(ggml_ssm_scan, f32(16, 8, 4, 2), f32(8, 4, 5, 2), f32(4, 5, 2, 1), a, f32(16, groups, 5, 2), f32(16, groups, 5, 2), indices(2, 1), kept);
}

static tensor * heads(void) { return f32(64, 2, 6, 1); }
static tensor * states(void) { return f32(64 * 64 * 2, 2, 1, 1); }
static tensor * small(tensor * t) { return ggml_scale(c, t, 0.1); }

#ifdef HAS_ggml_gated_delta_net
static tensor * delta_net(int gates, int64_t kept) {
#    ifdef KEEPS_STATES_BY_ARGUMENT
    tensor * state = f32(16, 16, 4, 2);
#    else
    tensor * state = f32(16 * 16 * 4, kept, 2, 1);
#    endif
    return CALL(ggml_gated_delta_net, f32(16, 2, 5, 2), small(f32(16, 2, 5, 2)), f32(16, 4, 5, 2), f32(gates, 4, 5, 2), f32(1, 4, 5, 2), state, kept);
}
#endif

int main(void) {
    ggml_backend_load_all();
    cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    c   = ggml_init((struct ggml_init_params){ 1 << 20, NULL, true });
    ((ggml_backend_set_n_threads_t) ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), "ggml_backend_set_n_threads"))(cpu, 1);

    UNARY(abs), UNARY(sgn), UNARY(neg), UNARY(step), UNARY(tanh), UNARY(elu), UNARY(relu), UNARY(sigmoid), UNARY(gelu);
    UNARY(gelu_quick), UNARY(gelu_erf), UNARY(silu), UNARY(hardswish), UNARY(hardsigmoid), UNARY(exp), UNARY(sqr), UNARY(sin);
    UNARY(cos), UNARY(sum), UNARY(sum_rows), UNARY(mean), UNARY(dup), UNARY(soft_max);
    BINARY(add), BINARY(sub), BINARY(mul), BINARY(div);
    GLU(reglu), GLU(geglu), GLU(swiglu), GLU(geglu_erf), GLU(geglu_quick);
    CASE(ggml_swiglu_oai(c, x(), x(), 1.7, 0.5));
    CASE(ggml_sqrt(c, positive(x()))), CASE(ggml_log(c, positive(x())));
    CASE(ggml_norm(c, x(), 0.1)), CASE(ggml_rms_norm(c, x(), 0.1)), CASE(ggml_l2_norm(c, x(), 0.1)), CASE(ggml_group_norm(c, image(), 2, 0.1));
    CASE(ggml_scale(c, x(), 2)), CASE(ggml_clamp(c, x(), -0.2, 0.3)), CASE(ggml_leaky_relu(c, x(), 0.1, false));
    CASE(ggml_cont(c, ggml_permute(c, x(), 2, 0, 1, 3))), CASE(ggml_cast(c, x(), GGML_TYPE_F16));
    CASE(ggml_repeat(c, f32(16, 1, 3, 1), x())), CASE(ggml_concat(c, x(), x(), 0)), CASE(ggml_concat(c, x(), x(), 2));
    CASE(ggml_argmax(c, f32(32, 4, 1, 1))), CASE(ggml_argsort(c, x(), GGML_SORT_ORDER_DESC)), CASE(ggml_diag(c, f32(4, 1, 2, 1)));
    CASE(ggml_arange(c, 1, 9, 0.5)), CASE(ggml_roll(c, x(), 3, -1, 1, 0)), CASE(ggml_timestep_embedding(c, f32(3, 1, 1, 1), 8, 100));
    CASE(ggml_acc(c, x(), f32(4, 2, 1, 1), 128, 640, 1920, 8)), CASE(ggml_set_2d(c, x(), f32(4, 2, 1, 1), 128, 8));
    CASE(ggml_get_rows(c, typed(GGML_TYPE_Q4_K, 256, 6, 1, 1), indices(3, 1)));
    CASE(ggml_set_rows(c, f16(32, 6, 1, 1), f32(32, 3, 1, 1), typed(GGML_TYPE_I64, 3, 1, 1, 1)));
    CASE(ggml_add_id(c, f32(32, 2, 5, 1), f32(32, 4, 1, 1), indices(2, 5)));
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        const struct ggml_type_traits * traits = ggml_get_type_traits(type);
        if (traits->to_float && traits->from_float_ref) CASE(ggml_mul_mat(c, typed(type, 256, 16, 2, 1), f32(256, 3, 4, 1)));
    }
    CASE(ggml_mul_mat_id(c, typed(GGML_TYPE_Q8_0, 64, 16, 4, 1), f32(64, 1, 5, 1), indices(2, 5)));
    CASE(ggml_out_prod(c, f32(6, 5, 1, 1), f32(4, 5, 1, 1)));
    CASE(ggml_soft_max_ext(c, x(), f16(32, 5, 1, 1), 0.5, 4));
    CASE(rope(0, 0)), CASE(rope(2, 1)), CASE(rope(8, 0)), CASE(rope(24, 0));
    CASE(attention(GGML_TYPE_F16, 0, 0, false)), CASE(attention(GGML_TYPE_Q8_0, 4, 2, true));
    CASE(ggml_conv_1d(c, f16(3, 4, 2, 1), f32(11, 4, 1, 1), 2, 1, 1)), CASE(ggml_conv_2d(c, f16(3, 2, 4, 2), image(), 2, 1, 1, 0, 1, 2));
    CASE(ggml_conv_2d_direct(c, f32(3, 2, 4, 2), image(), 2, 1, 1, 0, 1, 2)), CASE(ggml_conv_2d_dw_direct(c, f32(3, 2, 1, 4), image(), 2, 1, 1, 0, 1, 2));
    CASE(ggml_conv_transpose_1d(c, f32(3, 2, 4, 1), f32(7, 4, 1, 1), 2, 0, 1)), CASE(ggml_conv_transpose_2d_p0(c, f16(3, 2, 2, 4), image(), 2));
    CASE(ggml_pool_1d(c, f32(8, 3, 1, 1), GGML_OP_POOL_AVG, 2, 2, 0));
    CASE(ggml_pool_2d(c, image(), GGML_OP_POOL_AVG, 3, 2, 2, 1, 1, 0)), CASE(ggml_pool_2d(c, image(), GGML_OP_POOL_MAX, 3, 2, 2, 1, 1, 0));
    CASE(ggml_interpolate(c, image(), 14, 5, 4, 1, 0)), CASE(ggml_interpolate(c, image(), 14, 5, 4, 1, 1)), CASE(ggml_interpolate(c, image(), 14, 5, 4, 1, 257));
    CASE(ggml_pad(c, image(), 1, 2, 0, 1)), CASE(ggml_pad_reflect_1d(c, image(), 2, 3));
    CASE(ggml_win_unpart(c, ggml_win_part(c, image(), 3), 7, 4, 3)), CASE(ggml_get_rel_pos(c, f16(8, 5, 1, 1), 3, 3));
    CASE(ggml_add_rel_pos(c, f32(9, 9, 2, 1), f32(3, 3, 3, 2), f32(3, 3, 3, 2)));
    CASE(ggml_ssm_conv(c, f32(8, 16, 2, 1), f32(4, 16, 1, 1))), CASE(scan(1, 1, 1)), CASE(scan(1, 2, 1)), CASE(scan(16, 1, 1)), CASE(scan(1, 2, 3));
    CASE(ggml_rwkv_wkv6(c, heads(), heads(), heads(), f32(64, 2, 1, 1), heads(), states()));
    CASE(ggml_rwkv_wkv7(c, heads(), heads(), heads(), heads(), small(heads()), small(heads()), states()));
    CASE(ggml_gated_linear_attn(c, heads(), heads(), heads(), heads(), states(), 0.5));
#ifdef HAS_ggml_sigmoid_back
    CASE(ggml_sigmoid_back(c, x(), x()));
#endif
#ifdef HAS_ggml_diag_mask_inf
    CASE(ggml_soft_max(c, ggml_diag_mask_inf(c, ggml_scale(c, x(), 2), 3)));
#endif
#ifdef HAS_ggml_pad_ext_circular
    UNARY(cumsum), UNARY(expm1), UNARY(softplus), UNARY(floor), UNARY(ceil), UNARY(round), UNARY(trunc);
    // Hosts of August 2025 have this one too, but mix up the factor and the bias.
    CASE(ggml_scale_bias(c, x(), 2, 3));
    CASE(ggml_xielu(c, x(), 0.5, 0.6, 0.7, -0.01)), CASE(ggml_fill(c, x(), 3)), CASE(ggml_tri(c, f32(4, 4, 2, 1), GGML_TRI_TYPE_LOWER));
    CASE(ggml_solve_tri(c, positive(f32(4, 4, 2, 1)), f32(3, 4, 2, 1), true, true, false)), CASE(rope(40, 0));
    CASE(ggml_sum_rows(c, ggml_cast(c, ggml_top_k(c, x(), 3), GGML_TYPE_F32)));
    CASE(ggml_pad_ext(c, image(), 1, 2, 3, 0, 0, 1, 0, 0)), CASE(ggml_pad_ext_circular(c, image(), 1, 2, 3, 0, 0, 1, 0, 0));
    CASE(ggml_interpolate(c, image(), 14, 5, 4, 1, 2)), CASE(ggml_interpolate(c, image(), 14, 5, 4, 1, 258)), CASE(ggml_interpolate(c, image(), 4, 5, 4, 1, 513));
    CASE(ggml_conv_3d(c, f16(2, 2, 2, 6), f32(5, 4, 3, 2), 2, 1, 2, 1, 1, 0, 1, 1, 1, 1));
    CASE(ggml_conv_3d_direct(c, f32(2, 2, 2, 6), f32(5, 4, 3, 2), 1, 2, 1, 1, 0, 1, 1, 1, 1, 2, 1, 3));
#endif
#ifdef HAS_ggml_gated_delta_net
    CASE(delta_net(1, 1)), CASE(delta_net(16, 1));
#endif
#ifdef KEEPS_SEVERAL_STATES
    CASE(delta_net(1, 3));
#endif
#ifdef HAS_ggml_rope_set_offset
    CASE(ggml_rope_set_offset(rope(2, 0), 16));
#endif
    ggml_backend_free(cpu);
    ggml_free(c);
}
