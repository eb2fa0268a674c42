//! The types that store each element by itself.

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice, try_cast_slice_mut};
use half::{bf16, f16};

use super::codec::Codec;
use crate::simd::convert;

/// Elements that pass through an aligned buffer at a time, for bytes at an odd address.
const PIECE: usize = 64;

macro_rules! by_cast {
    ($type:ty, $find_non_finite:expr) => {
        Codec::plain(
            |x, y| decode(x, y, |x: &[$type], y| y.iter_mut().zip(x).for_each(|(y, &x)| *y = x as f32)),
            |x, y| encode(x, y, |x, y: &mut [$type]| y.iter_mut().zip(x).for_each(|(y, &x)| *y = x as $type)),
            $find_non_finite,
        )
    };
}

pub const F32: Codec = Codec::plain(
    |x, y| cast_slice_mut(y).copy_from_slice(x),
    |x, y| y.copy_from_slice(cast_slice(x)),
    |x| find(x, |bytes| !f32::from_ne_bytes(bytes).is_finite()),
);
pub const F16: Codec = Codec::plain(
    |x, y| decode(x, y, convert::f16_to_f32),
    |x, y| encode(x, y, convert::f32_to_f16),
    |x| find(x, |bytes| !f16::from_ne_bytes(bytes).is_finite()),
);
pub const BF16: Codec = Codec::plain(
    |x, y| decode(x, y, convert::bf16_to_f32),
    |x, y| encode(x, y, convert::f32_to_bf16),
    |x| find(x, |bytes| !bf16::from_ne_bytes(bytes).is_finite()),
);
pub const F64: Codec = by_cast!(f64, |x| find(x, |bytes| !f64::from_ne_bytes(bytes).is_finite()));
pub const I8: Codec = by_cast!(i8, |_| None);
pub const I16: Codec = by_cast!(i16, |_| None);
pub const I32: Codec = by_cast!(i32, |_| None);
pub const I64: Codec = by_cast!(i64, |_| None);

/// The first element of `N` bytes that `is_wanted`. Pieces are tested without an early exit, which vectorizes.
fn find<const N: usize>(bytes: &[u8], is_wanted: impl Fn([u8; N]) -> bool) -> Option<usize> {
    let elements = bytes.as_chunks::<N>().0;
    let piece = elements.chunks(PIECE).position(|piece| piece.iter().fold(false, |any, &x| any | is_wanted(x)))?;
    (piece * PIECE..elements.len()).find(|&i| is_wanted(elements[i]))
}

fn decode<T: Pod>(source: &[u8], target: &mut [f32], convert: impl Fn(&[T], &mut [f32])) {
    assert_eq!(source.len(), target.len() * size_of::<T>());
    if let Ok(source) = try_cast_slice(source) {
        return convert(source, target);
    }
    for (source, target) in source.chunks(PIECE * size_of::<T>()).zip(target.chunks_mut(PIECE)) {
        let aligned = &mut [T::zeroed(); PIECE][..target.len()];
        cast_slice_mut(aligned).copy_from_slice(source);
        convert(aligned, target);
    }
}

fn encode<T: Pod>(source: &[f32], target: &mut [u8], convert: impl Fn(&[f32], &mut [T])) {
    assert_eq!(target.len(), source.len() * size_of::<T>());
    if let Ok(target) = try_cast_slice_mut(target) {
        return convert(source, target);
    }
    for (source, target) in source.chunks(PIECE).zip(target.chunks_mut(PIECE * size_of::<T>())) {
        let aligned = &mut [T::zeroed(); PIECE][..source.len()];
        convert(source, aligned);
        target.copy_from_slice(cast_slice(aligned));
    }
}
