//! New tensors.

use super::node::checked_shape;
use super::sealed::Sealed;
use super::storage::Storage;
use super::{Element, Tensor};
use crate::dtype::Type;
use crate::error::Result;
use crate::extras::stored::numpy_shape;
use crate::layers::random;
use crate::sys::memory::{try_collect, try_filled, try_with_capacity};
use crate::tensor::TensorRef;

/// What a tensor can be made of. `f32`, `f64` and `bool` become F32. `i32`, `i64`, `u8`, `u32` and `usize` become I32.
pub trait Number: Sealed + Copy {
    #[doc(hidden)]
    type Stored: Element;
    #[doc(hidden)]
    fn stored(self) -> Result<Self::Stored>;
}

macro_rules! numbers {
    ($stored:ty: $($number:ty),+ => |$value:ident| $conversion:expr) => {$(
        impl Number for $number {
            type Stored = $stored;
            fn stored(self) -> Result<$stored> {
                let $value = self;
                $conversion
            }
        }
    )+};
}
numbers!(f32: f32 => |value| Ok(value));
numbers!(f32: bool => |value| Ok(f32::from(value)));
numbers!(f32: f64 => |value| Ok(value as f32));
numbers!(i32: i32 => |value| Ok(value));
numbers!(i32: u8 => |value| Ok(i32::from(value)));
numbers!(i32: i64, u32, usize => |value| i32::try_from(value).map_err(|_| error!(OutOfRange: "{value} does not fit in i32")));

fn count(shape: &[usize]) -> Result<usize> {
    Ok(checked_shape(shape)?.iter().product())
}

/// # New tensors
impl Tensor {
    pub(crate) fn from_bytes(dtype: Type, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Ok(Self::stored(Storage::new(dtype, checked_shape(shape)?, bytes)?, shape, None))
    }

    /// The values of any view on any device, with `ggml_n_dims` axes.
    pub(crate) fn copy_of(tensor: TensorRef) -> Result<Self> {
        Ok(Self::stored(Storage::copy_of(tensor)?, &numpy_shape(tensor.shape(), tensor.layout().n_dims()), None))
    }

    fn from_elements<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE.0, shape, bytemuck::cast_slice(values))
    }

    /// A copy of `values`, in which the last axis varies fastest.
    pub fn new<T: Number>(values: &[T], shape: &[usize]) -> Result<Self> {
        ensure!(count(shape)? == values.len(), "{} values do not have the shape {shape:?}", values.len());
        let mut stored = try_with_capacity(values.len())?;
        for value in values {
            stored.push(value.stored()?);
        }
        Self::from_elements(&stored, shape)
    }

    /// One value throughout.
    pub fn full(shape: &[usize], value: impl Number) -> Result<Self> {
        Self::from_elements(&try_filled(value.stored()?, count(shape)?)?, shape)
    }

    /// F32 zeros.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Self::full(shape, 0.0)
    }

    /// The I32 vector of the numbers in a range.
    pub fn arange(range: std::ops::Range<usize>) -> Result<Self> {
        range.end.stored()?;
        Self::from_elements(&try_collect(range.clone().map(|number| number as i32))?, &[range.len()])
    }

    /// Random F32 from 0 to below 1. The same seed gives the same values.
    pub fn uniform(shape: &[usize], seed: u64) -> Result<Self> {
        Self::from_elements(&try_collect(random::uniform(seed, count(shape)?))?, shape)
    }

    /// Random F32 with a mean of 0 and a variance of 1. The same seed gives the same values.
    pub fn normal(shape: &[usize], seed: u64) -> Result<Self> {
        Self::from_elements(&try_collect(random::normal(seed, count(shape)?))?, shape)
    }
}
