//! SIMD levels, chosen at run time.
//!
//! Plain loops are written once as scalar code inside [`vectorized!`], and the compiler vectorizes them for each level.

/// Compiles its body once for each SIMD level and runs the copy that suits this CPU.
///
/// Whatever the body calls must be `#[inline(always)]` or trivial: a function that is not inlined runs at the baseline,
/// where `mul_add` is a library call. Float sums need [`reduce`]'s explicit lanes.
macro_rules! vectorized {
    ($($body:tt)*) => { $crate::simd::at_active_level(#[inline(always)] || { $($body)* }) };
}

pub mod angle;
/// `pointwise!(y, |a, b| a * b)` fills the slice `y` from the slices `a` and `b`, whose names stand for their elements.
/// The expression is compiled as by [`vectorized!`].
macro_rules! pointwise {
    ($output:expr, |$($input:ident),+| $value:expr) => {{
        let output: &mut [f32] = $output;
        // Captured by value, so that the compiler keeps scalars in registers across the stores.
        $crate::simd::at_active_level(#[inline(always)] move || {
            let len = output.len();
            $(let $input: &[f32] = &$input[..len];)+
            for index in 0..len {
                $(let $input = $input[index];)+
                output[index] = $value;
            }
        })
    }};
}

pub mod convert;
pub mod lanes;
mod level;
pub mod math;
pub mod matrix;
pub mod prefetch;
pub mod reduce;
pub mod transpose;
#[macro_use]
pub mod vector;

pub use level::{Level, at_active_level};
