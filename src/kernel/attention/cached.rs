//! The types of cache that attention decodes in registers. Any other is first converted to floats in memory.

use std::marker::PhantomData;

use crate::dtype::Type;
use crate::dtype::blocks::{BlockFormat, BlockQ4_0, BlockQ8_0};
use crate::kernel::View;
use crate::kernel::matmul::Stored;
use crate::simd::vector::{LANES, Vector};

/// A row is a sequence of *units*: 16 floats, or a block of 32 quantized values.
pub trait Cached {
    /// In a unit: 1 or 2.
    const VECTORS: usize;
    const UNIT_BYTES: usize;
    /// The first `VECTORS` are the unit's values, with the bits that the type's decoder gives.
    ///
    /// # Safety
    /// A unit is readable.
    unsafe fn load<V: Vector>(unit: *const u8) -> [V; 2];
}

pub struct Plain<T>(PhantomData<T>);

impl<T: Stored> Cached for Plain<T> {
    const VECTORS: usize = 1;
    const UNIT_BYTES: usize = LANES * T::BYTES;

    #[inline(always)]
    unsafe fn load<V: Vector>(unit: *const u8) -> [V; 2] {
        // SAFETY: the caller's promise.
        [unsafe { T::load::<V>(unit) }; 2]
    }
}

struct Blocks<B>(PhantomData<B>);

impl<B: BlockFormat> Cached for Blocks<B> {
    const VECTORS: usize = 2;
    const UNIT_BYTES: usize = size_of::<B>();

    #[inline(always)]
    unsafe fn load<V: Vector>(unit: *const u8) -> [V; 2] {
        const { assert!(align_of::<B>() == 1) };
        let mut values = [[0.0; LANES]; 2];
        // SAFETY: the caller's promise, and any bytes at any address are a block.
        unsafe { &*unit.cast::<B>() }.decode::<V>(&mut values);
        [V::from_floats(&values[0]), V::from_floats(&values[1])]
    }
}

/// Code that is compiled for each [`Cached`] type.
pub trait ForCache {
    type Output;
    fn with<T: Cached>(self) -> Self::Output;
}

/// `None` if the rows of `cache` are of another type, or are not whole units that lie one after the other.
pub fn select<S: ForCache>(cache: View, selector: S) -> Option<S::Output> {
    if !cache.layout.has_contiguous_rows() || !cache.shape()[0].is_multiple_of(LANES) {
        return None;
    }
    match cache.dtype() {
        Type::F32 => Some(selector.with::<Plain<f32>>()),
        Type::F16 => Some(selector.with::<Plain<half::f16>>()),
        Type::BF16 => Some(selector.with::<Plain<half::bf16>>()),
        Type::Q8_0 => Some(selector.with::<Blocks<BlockQ8_0>>()),
        Type::Q4_0 => Some(selector.with::<Blocks<BlockQ4_0>>()),
        _ => None,
    }
}
