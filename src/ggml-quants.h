// Each format's decoder and quantizers, under names of their own. `ggml_get_type_traits` and `ggml_quantize_chunk` reach
// the same code by type. Every `count` is of elements, and must be a whole number of blocks.

#pragma once

#include "ggml-common.h"
#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

// From blocks to floats: the type's `to_float`.
GGML_API void dequantize_row_q1_0(const block_q1_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_q2_0(const block_q2_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_q4_0(const block_q4_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_q4_1(const block_q4_1 *from, float *to, int64_t count);
GGML_API void dequantize_row_q5_0(const block_q5_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_q5_1(const block_q5_1 *from, float *to, int64_t count);
GGML_API void dequantize_row_q8_0(const block_q8_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_q2_K(const block_q2_K *from, float *to, int64_t count);
GGML_API void dequantize_row_q3_K(const block_q3_K *from, float *to, int64_t count);
GGML_API void dequantize_row_q4_K(const block_q4_K *from, float *to, int64_t count);
GGML_API void dequantize_row_q5_K(const block_q5_K *from, float *to, int64_t count);
GGML_API void dequantize_row_q6_K(const block_q6_K *from, float *to, int64_t count);
GGML_API void dequantize_row_q8_K(const block_q8_K *from, float *to, int64_t count);
GGML_API void dequantize_row_tq1_0(const block_tq1_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_tq2_0(const block_tq2_0 *from, float *to, int64_t count);
GGML_API void dequantize_row_iq1_m(const block_iq1_m *from, float *to, int64_t count);
GGML_API void dequantize_row_iq1_s(const block_iq1_s *from, float *to, int64_t count);
GGML_API void dequantize_row_iq2_s(const block_iq2_s *from, float *to, int64_t count);
GGML_API void dequantize_row_iq2_xs(const block_iq2_xs *from, float *to, int64_t count);
GGML_API void dequantize_row_iq2_xxs(const block_iq2_xxs *from, float *to, int64_t count);
GGML_API void dequantize_row_iq3_s(const block_iq3_s *from, float *to, int64_t count);
GGML_API void dequantize_row_iq3_xxs(const block_iq3_xxs *from, float *to, int64_t count);
GGML_API void dequantize_row_iq4_nl(const block_iq4_nl *from, float *to, int64_t count);
GGML_API void dequantize_row_iq4_xs(const block_iq4_xs *from, float *to, int64_t count);
GGML_API void dequantize_row_mxfp4(const block_mxfp4 *from, float *to, int64_t count);
GGML_API void dequantize_row_nvfp4(const block_nvfp4 *from, float *to, int64_t count);
GGML_API void dequantize_row_f8_e4m3(const ggml_fp8_e4m3_t *from, float *to, int64_t count);

// From floats to blocks: the type's `from_float_ref`.
GGML_API void quantize_row_q1_0_ref(const float *from, block_q1_0 *to, int64_t count);
GGML_API void quantize_row_q2_0_ref(const float *from, block_q2_0 *to, int64_t count);
GGML_API void quantize_row_q4_0_ref(const float *from, block_q4_0 *to, int64_t count);
GGML_API void quantize_row_q4_1_ref(const float *from, block_q4_1 *to, int64_t count);
GGML_API void quantize_row_q5_0_ref(const float *from, block_q5_0 *to, int64_t count);
GGML_API void quantize_row_q5_1_ref(const float *from, block_q5_1 *to, int64_t count);
GGML_API void quantize_row_q8_0_ref(const float *from, block_q8_0 *to, int64_t count);
GGML_API void quantize_row_q8_1_ref(const float *from, block_q8_1 *to, int64_t count);
GGML_API void quantize_row_q2_K_ref(const float *from, block_q2_K *to, int64_t count);
GGML_API void quantize_row_q3_K_ref(const float *from, block_q3_K *to, int64_t count);
GGML_API void quantize_row_q4_K_ref(const float *from, block_q4_K *to, int64_t count);
GGML_API void quantize_row_q5_K_ref(const float *from, block_q5_K *to, int64_t count);
GGML_API void quantize_row_q6_K_ref(const float *from, block_q6_K *to, int64_t count);
GGML_API void quantize_row_q8_K_ref(const float *from, block_q8_K *to, int64_t count);
GGML_API void quantize_row_tq1_0_ref(const float *from, block_tq1_0 *to, int64_t count);
GGML_API void quantize_row_tq2_0_ref(const float *from, block_tq2_0 *to, int64_t count);
GGML_API void quantize_row_iq2_s_ref(const float *from, block_iq2_s *to, int64_t count);
GGML_API void quantize_row_iq3_s_ref(const float *from, block_iq3_s *to, int64_t count);
GGML_API void quantize_row_iq3_xxs_ref(const float *from, block_iq3_xxs *to, int64_t count);
GGML_API void quantize_row_iq4_nl_ref(const float *from, block_iq4_nl *to, int64_t count);
GGML_API void quantize_row_iq4_xs_ref(const float *from, block_iq4_xs *to, int64_t count);
GGML_API void quantize_row_mxfp4_ref(const float *from, block_mxfp4 *to, int64_t count);
GGML_API void quantize_row_nvfp4_ref(const float *from, block_nvfp4 *to, int64_t count);
GGML_API void quantize_row_f8_e4m3_ref(const float *from, ggml_fp8_e4m3_t *to, int64_t count);

// `rows` rows of `count` floats to blocks, with a weight for each column or NULL. They return the bytes written.
GGML_API size_t quantize_q1_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q2_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q4_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q4_1(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q5_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q5_1(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q8_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q2_K(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q3_K(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q4_K(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q5_K(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_q6_K(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_tq1_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_tq2_0(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq1_m(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq1_s(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq2_s(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq2_xs(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq2_xxs(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq3_s(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq3_xxs(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq4_nl(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_iq4_xs(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_mxfp4(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_nvfp4(const float *from, void *to, int64_t rows, int64_t count, const float *weights);
GGML_API size_t quantize_f8_e4m3(const float *from, void *to, int64_t rows, int64_t count, const float *weights);

// Upstream's quantizers need these around them. Ours do not.
GGML_API void iq2xs_init_impl(enum ggml_type type);
GGML_API void iq2xs_free_impl(enum ggml_type type);
GGML_API void iq3xs_init_impl(int grid_size);
GGML_API void iq3xs_free_impl(int grid_size);

#ifdef __cplusplus
}
#endif
