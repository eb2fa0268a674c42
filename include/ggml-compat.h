// The names and overloads that sources written for ggml 0.x use, built from the 1.0 interface alone.
// ggml.h includes this file unless GGML_RS_NO_COMPAT is defined.

#pragma once

#include <string.h>

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GGML_PREC_DEFAULT GGML_PREC_UNDEFINED

// Attention once needed the rows of its mask padded to a multiple of this. It still accepts such a mask.
#ifndef GGML_KQ_MASK_PAD
#define GGML_KQ_MASK_PAD 64
#endif

static inline void ggml_mul_mat_set_prec(struct ggml_tensor *a, enum ggml_prec prec) {
    ggml_prec_set_acc(a, prec);
}

static inline void ggml_flash_attn_ext_set_prec(struct ggml_tensor *a, enum ggml_prec prec) {
    ggml_prec_set_acc(a, prec);
}

// Bytes for each element, on average.
static inline double ggml_type_sizef(enum ggml_type type) {
    return (double)ggml_type_size(type) / (double)ggml_blck_size(type);
}

// Adds the scalar tensor `b` to every element.
static inline struct ggml_tensor *ggml_add1(struct ggml_context *ctx, struct ggml_tensor *a, struct ggml_tensor *b) {
    return ggml_add(ctx, a, b);
}

static inline struct ggml_tensor *ggml_add1_inplace(struct ggml_context *ctx, struct ggml_tensor *a, struct ggml_tensor *b) {
    return ggml_add_inplace(ctx, a, b);
}

static inline struct ggml_tensor *ggml_upscale_ext(struct ggml_context *ctx, struct ggml_tensor *a, int ne0, int ne1,
                                                   int ne2, int ne3, enum ggml_scale_mode mode) {
    return ggml_interpolate(ctx, a, ne0, ne1, ne2, ne3, mode);
}

// `ggml_rope_ext` without frequency factors.
static inline struct ggml_tensor *ggml_rope_custom(struct ggml_context *ctx, struct ggml_tensor *a, struct ggml_tensor *b,
                                                   int n_dims, int mode, int n_ctx_orig, float freq_base, float freq_scale,
                                                   float ext_factor, float attn_factor, float beta_fast, float beta_slow) {
    return ggml_rope_ext(ctx, a, b, NULL, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
                         beta_fast, beta_slow);
}

static inline struct ggml_tensor *ggml_rope_custom_inplace(struct ggml_context *ctx, struct ggml_tensor *a,
                                                           struct ggml_tensor *b, int n_dims, int mode, int n_ctx_orig,
                                                           float freq_base, float freq_scale, float ext_factor,
                                                           float attn_factor, float beta_fast, float beta_slow) {
    return ggml_rope_ext_inplace(ctx, a, b, NULL, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor,
                                 attn_factor, beta_fast, beta_slow);
}

// One thread's rows of a causal mask. A new op number would confuse plugins, so the masks are custom ops.
static inline void ggml_compat_mask_rows(struct ggml_tensor *dst, const struct ggml_tensor *a, int ith, int nth,
                                         intptr_t n_past, bool infinite) {
    GGML_ASSERT(a->type == GGML_TYPE_F32 || a->type == GGML_TYPE_F16 || a->type == GGML_TYPE_BF16);
    const uint32_t wide = infinite ? 0xff800000u : 0;
    const uint16_t narrow = !infinite ? 0 : a->type == GGML_TYPE_F16 ? 0xfc00 : 0xff80;
    const int64_t rows = ggml_nrows(a);
    for (int64_t row = rows * ith / nth; row < rows * (ith + 1) / nth; row++) {
        const size_t i1 = (size_t)(row % a->ne[1]), plane = (size_t)(row / a->ne[1]);
        const size_t i2 = plane % (size_t)a->ne[2], i3 = plane / (size_t)a->ne[2];
        const char *from = (const char *)a->data + i1 * a->nb[1] + i2 * a->nb[2] + i3 * a->nb[3];
        char *to = (char *)dst->data + i1 * dst->nb[1] + i2 * dst->nb[2] + i3 * dst->nb[3];
        for (int64_t i0 = 0; i0 < a->ne[0]; i0++, from += a->nb[0], to += dst->nb[0]) {
            const bool kept = i0 <= n_past + (int64_t)i1;
            if (a->type == GGML_TYPE_F32) {
                memmove(to, kept ? from : (const char *)&wide, sizeof wide);
            } else {
                memmove(to, kept ? from : (const char *)&narrow, sizeof narrow);
            }
        }
    }
}

static inline void ggml_compat_mask_inf(struct ggml_tensor *dst, const struct ggml_tensor *a, int ith, int nth, void *n_past) {
    ggml_compat_mask_rows(dst, a, ith, nth, (intptr_t)n_past, true);
}

static inline void ggml_compat_mask_zero(struct ggml_tensor *dst, const struct ggml_tensor *a, int ith, int nth, void *n_past) {
    ggml_compat_mask_rows(dst, a, ith, nth, (intptr_t)n_past, false);
}

// Set the elements of row `i` after column `n_past + i` to minus infinity, or to zero. They run on the CPU only.
static inline struct ggml_tensor *ggml_diag_mask_inf(struct ggml_context *ctx, struct ggml_tensor *a, int n_past) {
    return ggml_map_custom1(ctx, a, ggml_compat_mask_inf, GGML_N_TASKS_MAX, (void *)(intptr_t)n_past);
}

static inline struct ggml_tensor *ggml_diag_mask_inf_inplace(struct ggml_context *ctx, struct ggml_tensor *a, int n_past) {
    return ggml_map_custom1_inplace(ctx, a, ggml_compat_mask_inf, GGML_N_TASKS_MAX, (void *)(intptr_t)n_past);
}

static inline struct ggml_tensor *ggml_diag_mask_zero(struct ggml_context *ctx, struct ggml_tensor *a, int n_past) {
    return ggml_map_custom1(ctx, a, ggml_compat_mask_zero, GGML_N_TASKS_MAX, (void *)(intptr_t)n_past);
}

static inline struct ggml_tensor *ggml_diag_mask_zero_inplace(struct ggml_context *ctx, struct ggml_tensor *a, int n_past) {
    return ggml_map_custom1_inplace(ctx, a, ggml_compat_mask_zero, GGML_N_TASKS_MAX, (void *)(intptr_t)n_past);
}

// The range of dimensions over which YaRN blends. `truncate`, which 0.x lacked, rounds its ends to whole numbers.
GGML_API void ggml_rope_yarn_corr_dims(int n_dims, int n_ctx_orig, float freq_base, float beta_fast, float beta_slow,
                                       bool truncate, float dims[2]);

#ifdef __cplusplus
}

// Functions that have gained an argument since. C callers must pass it.
extern "C++" {

inline void ggml_rope_yarn_corr_dims(int n_dims, int n_ctx_orig, float freq_base, float beta_fast, float beta_slow,
                                     float dims[2]) {
    ggml_rope_yarn_corr_dims(n_dims, n_ctx_orig, freq_base, beta_fast, beta_slow, true, dims);
}

inline ggml_tensor *ggml_ssm_scan(ggml_context *ctx, ggml_tensor *s, ggml_tensor *x, ggml_tensor *dt, ggml_tensor *A,
                                  ggml_tensor *B, ggml_tensor *C, ggml_tensor *ids) {
    return ggml_ssm_scan(ctx, s, x, dt, A, B, C, ids, 1);
}

// The state may have any shape, as it could before 0.15, but must hold one state for each sequence.
inline ggml_tensor *ggml_gated_delta_net(ggml_context *ctx, ggml_tensor *q, ggml_tensor *k, ggml_tensor *v,
                                         ggml_tensor *g, ggml_tensor *beta, ggml_tensor *state) {
    if (v && state && ggml_is_contiguous(state) && ggml_nelements(state) == v->ne[0] * v->ne[0] * v->ne[1] * v->ne[3] &&
        (state->ne[0] != v->ne[0] || state->ne[1] != v->ne[0] || state->ne[2] != v->ne[1])) {
        state = ggml_reshape_4d(ctx, state, v->ne[0], v->ne[0], v->ne[1], v->ne[3]);
    }
    return ggml_gated_delta_net(ctx, q, k, v, g, beta, state, 1);
}

}
#endif
