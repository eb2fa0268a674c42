//! SIMD levels, chosen at run time.
//!
//! There are two ways to write code for them, and [`vector::select`] picks the level for both:
//! - A plain loop goes inside `vectorized!`, and the compiler vectorizes it for each level.
//! - What the compiler cannot vectorize is generic over [`vector::Vector`], or over its float view [`floats::F32x16`].

/// Compiles its body once for each SIMD level and runs the copy that suits this CPU.
///
/// Whatever the body calls must be `#[inline(always)]` or trivial: a function that is not inlined runs at the baseline,
/// where `mul_add` is a library call. The compiler may not reorder a float sum, so use those of [`reduce`].
macro_rules! vectorized {
    ($($body:tt)*) => { $crate::simd::vector::run_plain(#[inline(always)] || { $($body)* }) };
}

/// `pointwise!(y, |a, b| a * b)` fills the slice `y` from the slices `a` and `b`, whose names stand for their elements.
/// The expression is compiled as by [`vectorized!`].
macro_rules! pointwise {
    ($output:expr, |$($input:ident),+| $value:expr) => {{
        let output: &mut [f32] = $output;
        // Captured by value, so that the compiler keeps scalars in registers across the stores.
        $crate::simd::vector::run_plain(#[inline(always)] move || {
            let len = output.len();
            $(let $input: &[f32] = &$input[..len];)+
            for index in 0..len {
                $(let $input = $input[index];)+
                output[index] = $value;
            }
        })
    }};
}

// First, since the others use its macros.
#[macro_use]
pub mod vector;

pub mod angle;
pub mod bytes;
pub mod convert;
pub mod floats;
mod level;
pub mod math;
pub mod matrix;
pub mod prefetch;
pub mod reduce;
pub mod transpose;

pub use level::Level;

/// Hides where a pointer comes from, at no cost. A loop then addresses from it as written, where the compiler would
/// otherwise spend instructions on working out each address anew. That matters on x86, whose loads can add two registers.
#[inline(always)]
pub fn opaque(pointer: *const u8) -> *const u8 {
    #[cfg(target_arch = "x86_64")]
    let pointer = {
        let mut hidden = pointer;
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("/* {} */", inout(reg) hidden, options(pure, readonly, nostack, preserves_flags)) };
        hidden
    };
    pointer
}
