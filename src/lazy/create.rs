//! New tensors.

use super::node::checked_count;
use super::op::Op;
use super::sealed::Sealed;
use super::storage::Storage;
use super::{DType, Operand, Tensor};
use crate::error::Result;
use crate::extras::stored::{ggml_shape, numpy_shape};
use crate::layers::random;
use crate::sys::memory::{try_collect, try_with_capacity};
use crate::tensor::TensorRef;

/// What a tensor can be made of. Each keeps its type, but `f64` becomes F32, and `usize` and `u64` become I64.
pub trait Number: Sealed + Copy {
    #[doc(hidden)]
    type Stored: bytemuck::Pod;
    #[doc(hidden)]
    const DTYPE: DType;
    #[doc(hidden)]
    fn stored(self) -> Result<Self::Stored>;
}

macro_rules! numbers {
    ($($number:ty => $stored:ty, $dtype:ident);+ => |$value:ident| $conversion:expr) => {$(
        impl Sealed for $number {}
        impl Number for $number {
            type Stored = $stored;
            const DTYPE: DType = DType::$dtype;
            fn stored(self) -> Result<$stored> {
                let $value = self;
                $conversion
            }
        }
    )+};
}
numbers!(f32 => f32, F32; i8 => i8, I8; i16 => i16, I16; i32 => i32, I32; i64 => i64, I64 => |value| Ok(value));
numbers!(u8 => u8, U8; u16 => u16, U16; u32 => u32, U32 => |value| Ok(value));
numbers!(bool => u8, BOOL => |value| Ok(u8::from(value)));
numbers!(f64 => f32, F32 => |value| Ok(value as f32));
numbers!(usize => i64, I64; u64 => i64, I64 => |value| {
    i64::try_from(value).map_err(|_| error!(OutOfRange: "{value} does not fit in i64"))
});

/// # New tensors
impl Tensor {
    /// A copy of elements that have this type already, in which the last axis varies fastest.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        checked_count(shape)?;
        Ok(Self::stored(Storage::new(dtype.stored(), ggml_shape(shape), bytes)?, dtype, shape, None))
    }

    /// The values of any view on any device, with `ggml_n_dims` axes.
    pub(crate) fn copy_of(tensor: TensorRef) -> Result<Self> {
        let shape = numpy_shape(tensor.shape(), tensor.layout().n_dims());
        Ok(Self::stored(Storage::copy_of(tensor)?, DType::of(tensor.dtype()), &shape, None))
    }

    /// A copy of `values`, in which the last axis varies fastest.
    pub fn new<T: Number>(values: &[T], shape: &[usize]) -> Result<Self> {
        ensure!(checked_count(shape)? == values.len(), "{} values do not have the shape {shape:?}", values.len());
        let mut stored = try_with_capacity(values.len())?;
        for value in values {
            stored.push(value.stored()?);
        }
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(&stored))
    }

    /// One value throughout. It is stored once.
    pub fn full(shape: &[usize], value: impl Number) -> Result<Self> {
        Self::new(&[value], &[])?.broadcast_to(shape)
    }

    /// F32 zeros.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Self::full(shape, 0.0)
    }

    /// The I32 vector of the numbers in a range.
    pub fn arange(range: std::ops::Range<usize>) -> Result<Self> {
        ensure!(range.end <= 1 << 31, OutOfRange: "{} does not fit in i32", range.end);
        let numbers = try_collect(range.map(|number| number as i32))?;
        Self::from_bytes(DType::I32, &[numbers.len()], bytemuck::cast_slice(&numbers))
    }

    /// Random F32 from 0 to below 1. The same seed gives the same values.
    pub fn uniform(shape: &[usize], seed: u64) -> Result<Self> {
        Self::uniform_from(shape, seed as i64)
    }

    /// [`Self::uniform`] whose seed may be a tensor with one integer, so that a graph can be given another at each run.
    pub fn uniform_from(shape: &[usize], seed: impl Operand) -> Result<Self> {
        let seed = seed.into_tensor()?;
        ensure!(seed.elements() == 1 && seed.dtype().is_integer(), "a seed is one integer, not {seed:?}");
        Self::derive(Op::Uniform, &[&seed.astype(DType::I64)?], DType::F32, shape.to_vec())
    }

    /// Random F32 with a mean of 0 and a variance of 1. The same seed gives the same values.
    pub fn normal(shape: &[usize], seed: u64) -> Result<Self> {
        Self::from_bytes(
            DType::F32,
            shape,
            bytemuck::cast_slice(&try_collect(random::normal(seed, checked_count(shape)?))?),
        )
    }
}
