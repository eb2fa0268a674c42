//! The list that clients print as their system information.

use std::ffi::{CStr, CString};
use std::ptr::null;
use std::sync::LazyLock;

use crate::backend::BackendFeature;
use crate::log::c_text;
use crate::simd::Level;
use crate::sys::machine::Extension::{self, *};

#[rustfmt::skip]
const EXTENSIONS: &[(&CStr, Extension)] = &[
    (c"SSE3", Sse3), (c"SSSE3", Ssse3), (c"AVX", Avx), (c"AVX_VNNI", AvxVnni), (c"AVX2", Avx2), (c"F16C", F16c),
    (c"FMA", Fma), (c"BMI2", Bmi2), (c"AVX512", Avx512), (c"AVX512_VBMI", Avx512Vbmi), (c"AVX512_VNNI", Avx512Vnni),
    (c"AVX512_BF16", Avx512Bf16), (c"AMX_INT8", AmxInt8), (c"NEON", Neon), (c"ARM_FMA", ArmFma),
    (c"FP16_VA", Fp16Vectors), (c"MATMUL_INT8", MatmulInt8), (c"SVE", Sve), (c"DOTPROD", DotProduct), (c"SME", Sme),
    (c"SME2", Sme2),
];

/// This library's version, the SIMD level of its kernels, then the processor's extensions. A null entry ends the list.
pub fn features() -> &'static [BackendFeature] {
    static VALUES: LazyLock<[CString; 2]> =
        LazyLock::new(|| [env!("CARGO_PKG_VERSION"), Level::active().name()].map(|value| c_text(value.into())));
    static LIST: LazyLock<Vec<BackendFeature>> = LazyLock::new(|| {
        let own = [(c"GGML_RS", &*VALUES[0]), (c"KERNELS", &*VALUES[1])];
        let present = EXTENSIONS.iter().filter(|(_, extension)| extension.is_present()).map(|&(name, _)| (name, c"1"));
        let listed = own.into_iter().chain(present).map(|(name, value)| (name.as_ptr(), value.as_ptr()));
        listed.chain([(null(), null())]).map(|(name, value)| BackendFeature { name, value }).collect()
    });
    &LIST
}
