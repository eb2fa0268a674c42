//! Detects the CPU's SIMD level.

use std::sync::LazyLock;

use crate::log;

/// Names the highest level that may be used.
const CAP_VARIABLE: &str = "GGML_RS_SIMD";

/// A set of instructions that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The target's baseline.
    Portable,
    /// AVX2 with FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Level {
    /// Every level of this architecture, lowest first.
    pub const ALL: &[Self] = &[
        Self::Portable,
        #[cfg(target_arch = "x86_64")]
        Self::Avx2,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
        }
    }

    pub fn is_supported(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
            }
        }
    }

    /// The highest level that the CPU has and `GGML_RS_SIMD` allows.
    #[inline]
    pub fn active() -> Self {
        static ACTIVE: LazyLock<Level> = LazyLock::new(|| {
            let cap = Level::cap();
            let usable = |level: &Level| level.is_supported() && cap.is_none_or(|cap| *level <= cap);
            Level::ALL.iter().copied().rfind(usable).unwrap_or(Level::Portable)
        });
        *ACTIVE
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

/// The function behind `vectorized!`.
#[inline(always)]
pub fn at_active_level<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Level::active() >= Level::Avx2 {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the active level is supported, and every level from AVX2 up includes it.
        return unsafe { with_avx2(body) };
    }
    body()
}
