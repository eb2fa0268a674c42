//! The types that store each element by itself.

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice, try_cast_slice_mut};

use super::{FromFloat, ToFloat, Type};
use crate::simd::convert;

/// Elements that pass through an aligned buffer at a time, for bytes at an odd address.
const PIECE: usize = 64;

pub(super) fn codec(dtype: Type) -> Option<(ToFloat, FromFloat)> {
    macro_rules! by_cast {
        ($type:ty) => {
            (
                |x, y| decode(x, y, |x: &[$type], y| y.iter_mut().zip(x).for_each(|(y, &x)| *y = x as f32)),
                |x, y| encode(x, y, |x, y: &mut [$type]| y.iter_mut().zip(x).for_each(|(y, &x)| *y = x as $type)),
            )
        };
    }
    Some(match dtype {
        Type::F32 => (|x, y| cast_slice_mut(y).copy_from_slice(x), |x, y| y.copy_from_slice(cast_slice(x))),
        Type::F16 => (|x, y| decode(x, y, convert::f16_to_f32), |x, y| encode(x, y, convert::f32_to_f16)),
        Type::BF16 => (|x, y| decode(x, y, convert::bf16_to_f32), |x, y| encode(x, y, convert::f32_to_bf16)),
        Type::F64 => by_cast!(f64),
        Type::I8 => by_cast!(i8),
        Type::I16 => by_cast!(i16),
        Type::I32 => by_cast!(i32),
        Type::I64 => by_cast!(i64),
        _ => return None,
    })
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
