//! Turns a [`Level`] into its vector type. All code that depends on the level is reached through here.

use super::Vector;
#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::portable::{IS_ONLY_LEVEL, Portable};
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};
use crate::simd::Level;

/// A closure that is generic over the vector type, which Rust can only spell as a trait. It either runs its work inside
/// [`Vector::enter`], or returns functions that do.
pub trait Selector {
    type Output;
    fn with<V: Vector>(self) -> Self::Output;
}

/// Calls `selector` with the vector type of `level`.
#[inline]
pub fn select<S: Selector>(level: Level, selector: S) -> S::Output {
    assert!(level == Level::active() || level.is_supported());
    select_supported(level, selector)
}

/// [`select`] for code that multiplies no bytes. Levels that differ only in that share one copy of it.
#[inline]
pub fn select_for_floats<S: Selector>(level: Level, selector: S) -> S::Output {
    select(level, ForFloats(selector))
}

/// [`select_for_floats`] at the active level.
#[inline(always)]
pub fn run<S: Selector>(selector: S) -> S::Output {
    select_supported(Level::active(), ForFloats(selector))
}

/// [`run`] for a body that names no vector type: the function behind `vectorized!` and `pointwise!`.
#[inline(always)]
pub fn run_plain<R>(body: impl FnOnce() -> R) -> R {
    struct Plain<F>(F);
    impl<R, F: FnOnce() -> R> Selector for Plain<F> {
        type Output = R;

        #[inline]
        fn with<V: Vector>(self) -> R {
            V::enter(self.0)
        }
    }
    run(Plain(body))
}

struct ForFloats<S>(S);

impl<S: Selector> Selector for ForFloats<S> {
    type Output = S::Output;

    #[inline(always)]
    fn with<V: Vector>(self) -> S::Output {
        self.0.with::<V::Floats>()
    }
}

/// The CPU must support `level`.
#[inline(always)]
pub(super) fn select_supported<S: Selector>(level: Level, selector: S) -> S::Output {
    #[allow(unused_macros, reason = "some architectures have only the portable level")]
    macro_rules! with {
        ($level:ident, $vector:ty) => {
            if const { Level::$level.is_built() } { selector.with::<$vector>() } else { unreachable!() }
        };
    }
    match level {
        #[cfg(test)]
        Level::Emulated => with!(Emulated, Portable<true>),
        Level::Portable => selector.with::<Portable<false, IS_ONLY_LEVEL>>(),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => with!(Avx2, Avx2<false>),
        #[cfg(target_arch = "x86_64")]
        Level::AvxVnni => with!(AvxVnni, Avx2<true>),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512Bw => with!(Avx512Bw, Avx512<false>),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 | Level::Avx512Bf16 => with!(Avx512, Avx512<true>),
        #[cfg(target_arch = "aarch64")]
        Level::Neon => with!(Neon, Neon<false, false>),
        #[cfg(target_arch = "aarch64")]
        Level::Dotprod => with!(Dotprod, Neon<true, false>),
        #[cfg(target_arch = "aarch64")]
        Level::I8mm => with!(I8mm, Neon<true, true>),
    }
}
