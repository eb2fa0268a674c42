//! What the machine has: its processor's name and extensions, and its memory.

pub use super::os::machine::{performance_cores, physical_memory, processor_name, spare_memory};

/// An extension of the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    Sse3,
    Ssse3,
    Avx,
    AvxVnni,
    Avx2,
    F16c,
    Fma,
    Bmi2,
    Avx512,
    Avx512Vbmi,
    Avx512Vnni,
    Avx512Bf16,
    AmxInt8,
    Neon,
    ArmFma,
    Fp16Vectors,
    DotProduct,
    MatmulInt8,
    Sve,
    Sme,
    Sme2,
    RiscvVectors,
    Vsx,
    Vxe,
    WasmSimd,
}

impl Extension {
    /// Whether the processor has it. Only those of x86-64 and AArch64 are detected.
    pub fn is_present(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;

        #[cfg(target_arch = "x86_64")]
        return match self {
            Self::Sse3 => has!("sse3"),
            Self::Ssse3 => has!("ssse3"),
            Self::Avx => has!("avx"),
            Self::AvxVnni => has!("avxvnni"),
            Self::Avx2 => has!("avx2"),
            Self::F16c => has!("f16c"),
            Self::Fma => has!("fma"),
            Self::Bmi2 => has!("bmi2"),
            Self::Avx512 => has!("avx512f"),
            Self::Avx512Vbmi => has!("avx512vbmi"),
            Self::Avx512Vnni => has!("avx512vnni"),
            Self::Avx512Bf16 => has!("avx512bf16"),
            // The macro cannot name AMX on stable Rust. AVX2 shows that leaf 7 exists.
            Self::AmxInt8 => has!("avx2") && std::arch::x86_64::__cpuid_count(7, 0).edx >> 25 & 1 == 1,
            _ => false,
        };
        #[cfg(target_arch = "aarch64")]
        return match self {
            Self::Neon | Self::ArmFma => has!("neon"),
            Self::Fp16Vectors => has!("fp16"),
            Self::DotProduct => has!("dotprod"),
            Self::MatmulInt8 => has!("i8mm"),
            Self::Sve => has!("sve"),
            // The macro cannot name SME on stable Rust.
            #[cfg(target_os = "linux")]
            Self::Sme | Self::Sme2 => {
                // SAFETY: `getauxval` only reads its argument.
                let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
                capabilities >> (if self == Self::Sme { 23 } else { 37 }) & 1 == 1
            }
            _ => false,
        };
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        false
    }

    /// The bytes in a vector of an extension whose width varies between processors; 0 if it is not present.
    pub fn vector_bytes(self) -> usize {
        #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
        if self == Self::Sve && self.is_present() {
            const PR_SVE_GET_VL: libc::c_int = 51;
            // SAFETY: this request takes no further arguments.
            return unsafe { libc::prctl(PR_SVE_GET_VL) }.max(0) as usize & 0xffff;
        }
        0
    }
}
