// The blocks of the quantized formats, as they lie in tensors and files. src/dtype/blocks/ says what their bits mean.
//
// In all of them `d` is the scale, `qs` holds the quantized values, and `qh` their high bits.

#pragma once

#include <stdint.h>

// The bits of an F16, and of two.
typedef uint16_t ggml_half;
typedef uint32_t ggml_half2;

// The elements in a block. `QK_K` is for the K, IQ and TQ formats, but for IQ4_NL.
#define QK1_0 128
#define QK2_0 64
#define QK4_0 32
#define QK4_1 32
#define QK5_0 32
#define QK5_1 32
#define QK8_0 32
#define QK8_1 32
#define QK4_NL 32
#define QK_MXFP4 32
#define QK_NVFP4 64
#define QK_K 256

// The elements that share a scale in NVFP4, and the bytes of the scales in Q4_K and Q5_K.
#define QK_NVFP4_SUB 16
#define K_SCALE_SIZE 12

// The scale and a second F16, which can also be read as one word.
#if defined(__GNUC__)
#define GGML_RS_SCALE_AND(second, both) __extension__ union { struct { ggml_half d; ggml_half second; }; ggml_half2 both; }
#else
#define GGML_RS_SCALE_AND(second, both) union { struct { ggml_half d; ggml_half second; }; ggml_half2 both; }
#endif

typedef struct { ggml_half d; uint8_t qs[16]; } block_q1_0;
typedef struct { ggml_half d; uint8_t qs[16]; } block_q2_0;
typedef struct { ggml_half d; uint8_t qs[16]; } block_q4_0;
typedef struct { ggml_half d; uint8_t qh[4]; uint8_t qs[16]; } block_q5_0;
typedef struct { ggml_half d; int8_t qs[32]; } block_q8_0;
typedef struct { GGML_RS_SCALE_AND(m, dm); uint8_t qs[16]; } block_q4_1;
typedef struct { GGML_RS_SCALE_AND(m, dm); uint8_t qh[4]; uint8_t qs[16]; } block_q5_1;
typedef struct { GGML_RS_SCALE_AND(s, ds); int8_t qs[32]; } block_q8_1;

typedef struct { uint8_t e; uint8_t qs[16]; } block_mxfp4;
typedef struct { uint8_t d[4]; uint8_t qs[32]; } block_nvfp4;

typedef struct { uint8_t qs[48]; uint8_t qh[4]; ggml_half d; } block_tq1_0;
typedef struct { uint8_t qs[64]; ggml_half d; } block_tq2_0;

typedef struct { uint8_t scales[16]; uint8_t qs[64]; GGML_RS_SCALE_AND(dmin, dm); } block_q2_K;
typedef struct { uint8_t hmask[32]; uint8_t qs[64]; uint8_t scales[12]; ggml_half d; } block_q3_K;
typedef struct { GGML_RS_SCALE_AND(dmin, dm); uint8_t scales[12]; uint8_t qs[128]; } block_q4_K;
typedef struct { GGML_RS_SCALE_AND(dmin, dm); uint8_t scales[12]; uint8_t qh[32]; uint8_t qs[128]; } block_q5_K;
typedef struct { uint8_t ql[128]; uint8_t qh[64]; int8_t scales[16]; ggml_half d; } block_q6_K;
typedef struct { float d; int8_t qs[256]; int16_t bsums[16]; } block_q8_K;

typedef struct { ggml_half d; uint8_t qs[32]; uint16_t qh[8]; } block_iq1_s;
typedef struct { uint8_t qs[32]; uint8_t qh[16]; uint8_t scales[8]; } block_iq1_m;
typedef struct { ggml_half d; uint16_t qs[32]; } block_iq2_xxs;
typedef struct { ggml_half d; uint16_t qs[32]; uint8_t scales[8]; } block_iq2_xs;
typedef struct { ggml_half d; uint8_t qs[64]; uint8_t qh[8]; uint8_t scales[8]; } block_iq2_s;
typedef struct { ggml_half d; uint8_t qs[96]; } block_iq3_xxs;
typedef struct { ggml_half d; uint8_t qs[64]; uint8_t qh[8]; uint8_t signs[32]; uint8_t scales[4]; } block_iq3_s;
typedef struct { ggml_half d; uint8_t qs[16]; } block_iq4_nl;
typedef struct { ggml_half d; uint16_t scales_h; uint8_t scales_l[4]; uint8_t qs[128]; } block_iq4_xs;
