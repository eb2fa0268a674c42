//! The processor's extensions.

use std::ffi::c_int;

use crate::sys::machine::Extension;

/// 1 if the processor has SSE3.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_sse3() -> c_int {
    Extension::Sse3.is_present().into()
}

/// 1 if the processor has SSSE3.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_ssse3() -> c_int {
    Extension::Ssse3.is_present().into()
}

/// 1 if the processor has AVX.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx() -> c_int {
    Extension::Avx.is_present().into()
}

/// 1 if the processor has AVX-VNNI.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx_vnni() -> c_int {
    Extension::AvxVnni.is_present().into()
}

/// 1 if the processor has AVX2.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx2() -> c_int {
    Extension::Avx2.is_present().into()
}

/// 1 if the processor has BMI2.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_bmi2() -> c_int {
    Extension::Bmi2.is_present().into()
}

/// 1 if the processor has F16C.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_f16c() -> c_int {
    Extension::F16c.is_present().into()
}

/// 1 if the processor has FMA3.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_fma() -> c_int {
    Extension::Fma.is_present().into()
}

/// 1 if the processor has AVX-512F.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx512() -> c_int {
    Extension::Avx512.is_present().into()
}

/// 1 if the processor has AVX-512 VBMI.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx512_vbmi() -> c_int {
    Extension::Avx512Vbmi.is_present().into()
}

/// 1 if the processor has AVX-512 VNNI.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx512_vnni() -> c_int {
    Extension::Avx512Vnni.is_present().into()
}

/// 1 if the processor has AVX-512 BF16.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_avx512_bf16() -> c_int {
    Extension::Avx512Bf16.is_present().into()
}

/// 1 if the processor has AMX-INT8.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_amx_int8() -> c_int {
    Extension::AmxInt8.is_present().into()
}

/// 1 if the processor has NEON.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_neon() -> c_int {
    Extension::Neon.is_present().into()
}

/// 1 if the processor has NEON's fused multiply-add.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_arm_fma() -> c_int {
    Extension::ArmFma.is_present().into()
}

/// 1 if the processor has NEON's half-precision arithmetic.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_fp16_va() -> c_int {
    Extension::Fp16Vectors.is_present().into()
}

/// 1 if the processor has NEON's 8-bit dot products.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_dotprod() -> c_int {
    Extension::DotProduct.is_present().into()
}

/// 1 if the processor has NEON's 8-bit matrix products.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_matmul_int8() -> c_int {
    Extension::MatmulInt8.is_present().into()
}

/// 1 if the processor has SVE.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_sve() -> c_int {
    Extension::Sve.is_present().into()
}

/// 1 if the processor has SME.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_sme() -> c_int {
    Extension::Sme.is_present().into()
}

/// 1 if the processor has SME2.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_sme2() -> c_int {
    Extension::Sme2.is_present().into()
}

/// Always 0: the library neither detects nor uses RISC-V vectors.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_riscv_v() -> c_int {
    Extension::RiscvVectors.is_present().into()
}

/// Always 0: the library neither detects nor uses POWER's VSX.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_vsx() -> c_int {
    Extension::Vsx.is_present().into()
}

/// Always 0: the library neither detects nor uses IBM Z's VXE.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_vxe() -> c_int {
    Extension::Vxe.is_present().into()
}

/// Always 0: the library neither detects nor uses WebAssembly's SIMD.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_wasm_simd() -> c_int {
    Extension::WasmSimd.is_present().into()
}

/// The bytes in an SVE vector; 0 without SVE.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_get_sve_cnt() -> c_int {
    Extension::Sve.vector_bytes() as c_int
}

/// Always 0: the library neither detects nor uses RISC-V vectors.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_get_rvv_vlen() -> c_int {
    Extension::RiscvVectors.vector_bytes() as c_int
}

/// Always 0: the library has matrix kernels of its own, and none of llamafile's.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_has_llamafile() -> c_int {
    0
}
