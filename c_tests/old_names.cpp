// The names and overloads of ggml 0.x compile by default, and mean what they meant.

#include <cmath>
#include <initializer_list>

#include "check.h"
#include "ggml-cpp.h"

extern "C" {
#include "ggml-backend.h"
}

static bool same_values(ggml_context * ctx, ggml_tensor * a, ggml_tensor * b) {
    CHECK(compute(ctx, a) == GGML_STATUS_SUCCESS && compute(ctx, b) == GGML_STATUS_SUCCESS);
    return ggml_are_same_shape(a, b) && memcmp(a->data, b->data, ggml_nbytes(a)) == 0;
}

static void causal_masks(ggml_context * ctx) {
    const struct {
        decltype(&ggml_diag_mask_inf) mask;
        float fill;
    } masks[] = {
        { ggml_diag_mask_inf, -INFINITY },
        { ggml_diag_mask_inf_inplace, -INFINITY },
        { ggml_diag_mask_zero, 0 },
        { ggml_diag_mask_zero_inplace, 0 },
    };
    for (ggml_type type : { GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16 }) {
        for (auto [mask, fill] : masks) {
            ggml_tensor * scores = ggml_cast(ctx, ggml_reshape_3d(ctx, counting(ctx, 3, 10), 3, 5, 2), type);
            ggml_tensor * masked = mask(ctx, ggml_transpose(ctx, scores), 1);
            CHECK(compute(ctx, masked) == GGML_STATUS_SUCCESS);
            for (int i = 0; i < 30; i++) {
                const int key = i % 5, query = i / 5 % 3, head = i / 15;
                const float expected = key > 1 + query ? fill : float(query + 3 * key + 15 * head);
                CHECK(ggml_get_f32_nd(masked, key, query, head, 0) == expected);
            }
        }
    }
}

static void forwarding_functions(ggml_context * ctx) {
    ggml_tensor * x = counting(ctx, 4, 2);
    CHECK(same_values(ctx, ggml_add1(ctx, x, ggml_new_f32(ctx, 3)), ggml_scale_bias(ctx, x, 1, 3)));
    CHECK(ggml_add1_inplace(ctx, x, ggml_new_f32(ctx, 3))->data == x->data);
    CHECK(same_values(ctx, ggml_upscale_ext(ctx, x, 8, 4, 1, 1, GGML_SCALE_MODE_NEAREST),
                      ggml_upscale(ctx, x, 2, GGML_SCALE_MODE_NEAREST)));

    ggml_tensor * position = ggml_new_i32(ctx, 9);
    CHECK(same_values(ctx, ggml_rope_custom(ctx, x, position, 4, 0, 0, 10000, 1, 0, 1, 0, 0), ggml_rope(ctx, x, position, 4, 0)));
    CHECK(ggml_rope_custom_inplace(ctx, x, position, 4, 0, 0, 10000, 1, 0, 1, 0, 0)->data == x->data);

    ggml_tensor * product = ggml_mul_mat(ctx, x, x);
    CHECK(product->op_params[0] == GGML_PREC_DEFAULT);
    ggml_mul_mat_set_prec(product, GGML_PREC_F32);
    CHECK(product->op_params[0] == GGML_PREC_F32);
    ggml_tensor * attention = ggml_flash_attn_ext(ctx, x, x, x, nullptr, 1, 0, 0);
    ggml_flash_attn_ext_set_prec(attention, GGML_PREC_F32);
    CHECK(attention->op_params[3] == GGML_PREC_F32);
    ggml_tensor * padded = ggml_set_zero(ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2, GGML_PAD(2, GGML_KQ_MASK_PAD)));
    CHECK(same_values(ctx, ggml_flash_attn_ext(ctx, x, x, x, padded, 1, 0, 0), attention));

    CHECK(ggml_type_sizef(GGML_TYPE_Q4_0) == 18.0 / 32);
}

static void shorter_argument_lists() {
    float range[2];
    ggml_rope_yarn_corr_dims(128, 4096, 10000, 32, 1, range);
    CHECK(range[0] == 20 && range[1] == 46);

    ggml_backend_ptr cpu(ggml_backend_cpu_init());
    ggml_backend_t backends[] = { cpu.get() };
    ggml_backend_sched_ptr sched(ggml_backend_sched_new(backends, nullptr, 1, 64, false));
    CHECK(ggml_backend_sched_get_n_backends(sched.get()) == 1);
}

static void flat_delta_net_states(ggml_context * ctx) {
    const auto filled = [&](int ne0, int ne1, int ne2, int ne3) {
        return ggml_reshape_4d(ctx, ggml_sin(ctx, counting(ctx, ne0 * ne1, ne2 * ne3)), ne0, ne1, ne2, ne3);
    };
    ggml_tensor *qkv = filled(4, 2, 5, 3), *gate = filled(1, 2, 5, 3), *state = filled(4, 4, 2, 3);
    ggml_tensor * expected = ggml_gated_delta_net(ctx, qkv, qkv, qkv, gate, gate, state, 1);
    for (ggml_tensor * shaped : { state, ggml_reshape_2d(ctx, state, 32, 3), ggml_reshape_3d(ctx, state, 32, 1, 3) }) {
        CHECK(same_values(ctx, ggml_gated_delta_net(ctx, qkv, qkv, qkv, gate, gate, shaped), expected));
    }
}

int main() {
    ggml_context_ptr ctx(new_context());
    causal_masks(ctx.get());
    forwarding_functions(ctx.get());
    shorter_argument_lists();
    flat_delta_net_states(ctx.get());
}
