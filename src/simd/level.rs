//! Detects the CPU's SIMD level.

use std::sync::LazyLock;

use super::vector;
use crate::log;

/// Names the highest level that may be used.
const CAP_VARIABLE: &str = "GGML_RS_SIMD";

macro_rules! levels {
    ($($(#[doc = $doc:literal])* $(#[cfg($where:meta)])? $level:ident $name:literal if $supported:expr;)+) => {
        /// A set of instructions that kernels are compiled for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Level {
            $($(#[doc = $doc])* $(#[cfg($where)])? $level,)+
        }

        impl Level {
            /// Every level of this architecture, lowest first.
            pub const ALL: &[Self] = &[$($(#[cfg($where)])? Self::$level,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $($(#[cfg($where)])? Self::$level => $name,)+
                }
            }

            /// A build with `GGML_RS_NATIVE` has only the levels that `build.rs` names. Tests lack those that the building
            /// machine cannot run.
            pub const fn is_built(self) -> bool {
                match self {
                    $($(#[cfg($where)])? Self::$level => cfg!(all(any(not(native), native = $name), not(all(test, absent = $name)))),)+
                }
            }

            fn is_in_cpu(self) -> bool {
                match self {
                    $($(#[cfg($where)])? Self::$level => $supported,)+
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_has {
    ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
}

levels! {
    /// Plain code that sums bytes and counts registers as AVX-512 does, so that any machine can test those kernels.
    #[cfg(test)]
    Emulated "emulated" if true;
    /// The target's baseline.
    Portable "portable" if true;
    /// AVX2 with FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2 "avx2" if x86_has!("avx2", "fma", "f16c");
    /// AVX2 with the byte products of VNNI.
    #[cfg(target_arch = "x86_64")]
    AvxVnni "avx-vnni" if x86_has!("avx2", "fma", "f16c", "avxvnni");
    /// AVX-512 as the first Xeons had it.
    #[cfg(target_arch = "x86_64")]
    Avx512Bw "avx512-bw" if Self::Avx2.is_in_cpu() && x86_has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
    /// AVX-512 with VNNI.
    #[cfg(target_arch = "x86_64")]
    Avx512 "avx512" if Self::Avx512Bw.is_in_cpu() && x86_has!("avx512vnni");
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16 "avx512-bf16" if Self::Avx512.is_in_cpu() && x86_has!("avx512bf16");
    #[cfg(target_arch = "aarch64")]
    Neon "neon" if true;
    #[cfg(target_arch = "aarch64")]
    Dotprod "dotprod" if std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(target_arch = "aarch64")]
    I8mm "i8mm" if Self::Dotprod.is_in_cpu() && std::arch::is_aarch64_feature_detected!("i8mm");
}

impl Level {
    pub fn is_supported(self) -> bool {
        self.is_built() && self.is_in_cpu()
    }

    /// The highest level that the CPU has, `GGML_RS_SIMD` allows, and whose operations give the right results here.
    #[inline]
    pub fn active() -> Self {
        static ACTIVE: LazyLock<Level> = LazyLock::new(|| {
            let cap = Level::cap();
            let usable = |level: &Level| level.is_supported() && cap.is_none_or(|cap| *level <= cap) && level.works();
            Level::ALL.iter().copied().rfind(usable).unwrap_or(Level::Portable)
        });
        #[cfg(test)]
        if let Some(level) = TESTED.get() {
            return level;
        }
        *ACTIVE
    }

    /// Whether BF16 numbers multiply faster than floats.
    pub fn has_bf16_products(self) -> bool {
        match self {
            #[cfg(test)]
            Self::Emulated => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => true,
            _ => false,
        }
    }

    fn works(self) -> bool {
        let warn = |operation: &&str| {
            log::line(log::Level::Warn, format_args!("not using {}: its {operation} is wrong here", self.name()))
        };
        vector::first_wrong_operation(self).inspect(warn).is_none()
    }

    fn cap() -> Option<Self> {
        let name = std::env::var(CAP_VARIABLE).ok().filter(|name| !name.is_empty())?;
        let cap = Self::ALL.iter().copied().find(|level| level.name().eq_ignore_ascii_case(&name));
        if cap.is_none() {
            let known: Vec<_> = Self::ALL.iter().map(|level| level.name()).collect();
            log::line(log::Level::Warn, format_args!("ignoring {CAP_VARIABLE}={name}: expected {}", known.join(", ")));
        }
        cap
    }
}

#[cfg(test)]
thread_local! {
    static TESTED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Level {
    /// Runs `test` for each level that the CPU has, with that level active on this thread.
    pub fn with_each_active(mut test: impl FnMut(Self)) {
        for &level in Self::ALL.iter().filter(|level| level.is_supported()) {
            TESTED.set(Some(level));
            test(level);
        }
        TESTED.set(None);
    }
}
