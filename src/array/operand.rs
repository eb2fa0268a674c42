//! Reads elements of any type and strides as `f32` or `i64`, and writes them back.

use std::ops::Range;

use bytemuck::Pod;
use half::{bf16, f16};

use super::{DType, Geometry};
use crate::simd::convert;

/// What a kernel knows of an input before it runs. Its type is not quantized.
#[derive(Clone, Debug)]
pub struct Operand {
    pub dtype: DType,
    pub geometry: Geometry,
}

/// One value as kernels compute with it. A boolean is a float, 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Float(f32),
    Integer(i64),
}

/// Values as kernels compute with them.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    Floats(&'a [f32]),
    Integers(&'a [i64]),
}

/// An empty input has no address, and so no alignment.
pub fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Evaluates `$body` with `$word` as the unsigned integer of `$size` bytes, for kernels that only move elements.
macro_rules! by_size {
    ($size:expr, $word:ident => $body:expr) => {
        by_size!($size, $word => $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($size:expr, $word:ident => $body:expr; $($bytes:tt $integer:ty),+) => {
        match $size {$(
            $bytes => {
                type $word = $integer;
                $body
            }
        )+}
    };
}
pub(super) use by_size;

/// Fills `target` from the elements of `source` that lie `step` apart from `first` on.
#[inline(always)]
pub fn read_run<T: Copy, U: Copy>(source: &[T], first: usize, step: isize, target: &mut [U], convert: impl Fn(T) -> U) {
    let len = target.len();
    match step {
        0 => target.fill(convert(source[first])),
        1 => target.iter_mut().zip(&source[first..first + len]).for_each(|(to, &from)| *to = convert(from)),
        _ => (0..).zip(target).for_each(|(index, to)| *to = convert(source[first.wrapping_add_signed(index * step)])),
    }
}

/// Fills `target` with the elements of a view from number `first` on.
#[inline(never)]
pub fn read_as<T: Pod, U: Copy>(
    view: &Geometry,
    bytes: &[u8],
    first: usize,
    target: &mut [U],
    convert: impl Fn(T) -> U,
) {
    let (source, step) = (typed::<T>(bytes), view.inner().step);
    view.for_runs(first..first + target.len(), |start, part| {
        read_run(source, start, step, &mut target[part], &convert)
    });
}

fn from_e5m2(code: u8) -> f32 {
    f16::from_bits(u16::from(code) << 8).to_f32()
}

/// Rounds to nearest, ties to even.
fn to_e5m2(value: f32) -> u8 {
    let lower = (f16::from_f32(value.abs()).to_bits() >> 8) as u8;
    // The code after the largest finite one stands for 2^16 when rounding.
    let size = |code: u8| from_e5m2(code).min(65536.0);
    let code = match lower {
        0x7c.. => lower,
        _ => match value.abs().total_cmp(&size(lower).midpoint(size(lower + 1))) {
            std::cmp::Ordering::Less => lower,
            std::cmp::Ordering::Equal => lower + (lower & 1),
            std::cmp::Ordering::Greater => lower + 1,
        },
    };
    code | (value.to_bits() >> 24) as u8 & 0x80
}

impl Operand {
    /// For reading by the numbers of the elements.
    pub fn merged(&self) -> Self {
        Self { dtype: self.dtype, geometry: self.geometry.merged() }
    }

    /// The offset of these elements, if they are adjacent.
    #[inline]
    fn adjacent(&self, numbers: &Range<usize>) -> Option<Range<usize>> {
        let inner = self.geometry.inner();
        let fits = inner.step == 1 && !numbers.is_empty() && numbers.start % inner.len + numbers.len() <= inner.len;
        let start = fits.then(|| self.geometry.offset.wrapping_add_signed(self.geometry.distance_of(numbers.start)))?;
        Some(start..start + numbers.len())
    }

    /// As many elements as `room` holds, from number `first` on: lent where they lie as such, and otherwise in `room`.
    pub fn floats<'a>(&self, bytes: &'a [u8], first: usize, room: &'a mut [f32]) -> &'a [f32] {
        let view = &self.geometry;
        match (self.dtype, self.adjacent(&(first..first + room.len()))) {
            (DType::F32, Some(part)) => return &typed(bytes)[part],
            (DType::F16, Some(part)) => convert::f16_to_f32(&typed(bytes)[part], room),
            (DType::F32, _) => vectorized! {
                let (source, step) = (typed::<f32>(bytes), view.inner().step);
                view.for_runs(first..first + room.len(), #[inline(always)] |start, part| {
                    read_run(source, start, step, &mut room[part], |x| x)
                })
            },
            (DType::F16, _) => read_as(view, bytes, first, room, f16::to_f32),
            (DType::BF16, _) => read_as(view, bytes, first, room, |x: u16| f32::from_bits(u32::from(x) << 16)),
            (DType::F64, _) => read_as(view, bytes, first, room, |x: f64| x as f32),
            (DType::F8_E4M3, _) => read_as(view, bytes, first, room, |x: u8| crate::dtype::fp8::VALUES[usize::from(x)]),
            (DType::F8_E5M2, _) => read_as(view, bytes, first, room, from_e5m2),
            (DType::BOOL, _) => read_as(view, bytes, first, room, |x: u8| f32::from(x.min(1))),
            (DType::U8, _) => read_as(view, bytes, first, room, |x: u8| f32::from(x)),
            (DType::I8, _) => read_as(view, bytes, first, room, |x: i8| f32::from(x)),
            (DType::U16, _) => read_as(view, bytes, first, room, |x: u16| f32::from(x)),
            (DType::I16, _) => read_as(view, bytes, first, room, |x: i16| f32::from(x)),
            (DType::U32, _) => read_as(view, bytes, first, room, |x: u32| x as f32),
            (DType::I32, _) => read_as(view, bytes, first, room, |x: i32| x as f32),
            (DType::U64, _) => read_as(view, bytes, first, room, |x: u64| x as f32),
            (DType::I64, _) => read_as(view, bytes, first, room, |x: i64| x as f32),
            (dtype, _) => unreachable!("{dtype} is decoded before it becomes an operand"),
        }
        room
    }

    /// [`Self::floats`] for integers, booleans and F64.
    pub fn integers<'a>(&self, bytes: &'a [u8], first: usize, room: &'a mut [i64]) -> &'a [i64] {
        let view = &self.geometry;
        match self.dtype {
            DType::I64 | DType::U64 => match self.adjacent(&(first..first + room.len())) {
                Some(part) => return &typed(bytes)[part],
                None => read_as(view, bytes, first, room, |x: i64| x),
            },
            DType::F64 => read_as(view, bytes, first, room, |x: f64| x as i64),
            DType::BOOL => read_as(view, bytes, first, room, |x: u8| i64::from(x.min(1))),
            DType::U8 => read_as(view, bytes, first, room, |x: u8| i64::from(x)),
            DType::I8 => read_as(view, bytes, first, room, |x: i8| i64::from(x)),
            DType::U16 => read_as(view, bytes, first, room, |x: u16| i64::from(x)),
            DType::I16 => read_as(view, bytes, first, room, |x: i16| i64::from(x)),
            DType::U32 => read_as(view, bytes, first, room, |x: u32| i64::from(x)),
            DType::I32 => read_as(view, bytes, first, room, |x: i32| i64::from(x)),
            dtype => unreachable!("{dtype} is read as floats"),
        }
        room
    }
}

impl Scalar {
    /// The only element of a tensor.
    pub fn read(dtype: DType, bytes: &[u8]) -> Self {
        let operand = Operand { dtype, geometry: Geometry::default() };
        match dtype.is_integer() {
            true => Self::Integer(operand.integers(bytes, 0, &mut [0])[0]),
            false => Self::Float(operand.floats(bytes, 0, &mut [0.0])[0]),
        }
    }
}

#[inline(never)]
fn write_as<T: Copy, U: Pod>(source: &[T], target: &mut [u8], convert: impl Fn(T) -> U) {
    typed_mut::<U>(target).iter_mut().zip(source).for_each(|(to, &from)| *to = convert(from));
}

impl Values<'_> {
    /// Fills `target` with these values. Integers wrap, and floats are stored only as floats or booleans.
    pub fn store(self, dtype: DType, target: &mut [u8]) {
        match (self, dtype) {
            (Self::Floats(values), DType::F32) => typed_mut(target).copy_from_slice(values),
            (Self::Floats(values), DType::F16) => convert::f32_to_f16(values, typed_mut(target)),
            (Self::Floats(values), DType::BF16) => convert::f32_to_bf16(values, typed_mut::<bf16>(target)),
            (Self::Floats(values), DType::F64) => write_as(values, target, f64::from),
            (Self::Floats(values), DType::F8_E4M3) => crate::dtype::fp8::encode(values, target),
            (Self::Floats(values), DType::F8_E5M2) => write_as(values, target, to_e5m2),
            (Self::Floats(values), DType::BOOL) => write_as(values, target, |x| u8::from(x != 0.0)),
            (Self::Floats(_), _) => unreachable!("floats are converted before they are stored as {dtype}"),
            (Self::Integers(values), DType::F64) => write_as(values, target, |x| x as f64),
            (Self::Integers(values), _) => by_size!(dtype.size(), Word => write_as(values, target, |x| x as Word)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e5m2_rounds_to_the_nearest_code_and_ties_to_an_even_one() {
        for code in (0..0x7b).chain(0x80..0xfb) {
            let [low, high] = [code, code + 1].map(from_e5m2);
            let between = [0.0, 0.49, 0.5, 0.51]
                .map(|share| to_e5m2(if share == 0.0 { low } else { low + (high - low) * share }));
            assert_eq!(between, [code, code, code + (code & 1), code + 1]);
        }
        assert_eq!([1e9, f32::NEG_INFINITY].map(to_e5m2), [0x7c, 0xfc]);
        assert!(from_e5m2(to_e5m2(f32::NAN)).is_nan());
    }
}
