//! Single elements of a tensor in host memory, whatever its strides.

use std::slice;

use bytemuck::pod_read_unaligned as read;

use super::{Layout, TensorRef};
use crate::dtype::Type;
use crate::error::Result;

/// The longest block of any type.
const MAX_BLOCK: usize = 256;

/// An element's value. Conversions are C's, except that a float saturates where C's would be undefined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn to_f32(self) -> f32 {
        match self {
            Self::Int(value) => value as f32,
            Self::Float(value) => value as f32,
        }
    }

    pub fn to_i32(self) -> i32 {
        match self {
            Self::Int(value) => value as i32,
            Self::Float(value) => value as i32,
        }
    }

    /// Element `position` of `block`.
    pub fn decode(dtype: Type, block: &[u8], position: usize) -> Result<Self> {
        Ok(match dtype {
            Type::I8 => Self::Int(read::<i8>(block).into()),
            Type::I16 => Self::Int(read::<i16>(block).into()),
            Type::I32 => Self::Int(read::<i32>(block).into()),
            Type::I64 => Self::Int(read(block)),
            Type::F32 => Self::Float(read::<f32>(block).into()),
            Type::F64 => Self::Float(read(block)),
            _ => {
                let decode = dtype.decoder().ok_or_else(|| error!(Unsupported: "{dtype} cannot be decoded"))?;
                let values = &mut [0.0; MAX_BLOCK][..dtype.block_len()];
                decode(block, values);
                Self::Float(values[position].into())
            }
        })
    }

    /// The element, in the first bytes of the result.
    fn encode(self, dtype: Type) -> Result<[u8; 8]> {
        let mut bytes = [0; 8];
        let element = bytes.get_mut(..dtype.block_bytes()).filter(|_| !dtype.is_quantized());
        let (element, encode) = element.zip(dtype.encoder()).ok_or_else(
            || error!(Unsupported: "elements of {dtype} share a block's scale and cannot be set one by one"),
        )?;
        match (dtype, self) {
            // Little-endian, so the first bytes are the narrowed value.
            (_, Self::Int(value)) if dtype.is_integer() => bytes = value.to_le_bytes(),
            (Type::F64, Self::Int(value)) => bytes = (value as f64).to_le_bytes(),
            (Type::F64, Self::Float(value)) => bytes = value.to_le_bytes(),
            _ => encode(&[self.to_f32()], element),
        }
        Ok(bytes)
    }
}

impl Layout {
    /// The byte offset and length of each stretch of adjacent blocks. Together they cover every element and no gap.
    pub fn runs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&dim| self.strides[dim]);
        self.runs_along(order)
    }

    /// [`Self::runs`] in the order of the elements' indices, which may take more of them.
    pub fn ordered_runs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.runs_along([0, 1, 2, 3])
    }

    fn runs_along(&self, order: [usize; 4]) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (mut shape, strides) = (order.map(|dim| self.block_shape()[dim]), order.map(|dim| self.strides[dim]));
        let mut len = self.dtype.block_bytes();
        for dim in 0..4 {
            if shape[dim] != 1 && (shape[dim] == 0 || strides[dim] != len) {
                break;
            }
            len *= std::mem::replace(&mut shape[dim], 1);
        }
        (0..shape.iter().product()).map(move |run| {
            let index = unravel(run, shape);
            ((0..4).map(|dim| index[dim] * strides[dim]).sum(), len)
        })
    }
}

fn unravel(mut flat: usize, shape: [usize; 4]) -> [usize; 4] {
    shape.map(|len| {
        let index = flat % len;
        flat /= len;
        index
    })
}

impl TensorRef {
    /// The coordinates of element `flat`, counted with dimension 0 the fastest.
    pub fn unravel(self, flat: i64) -> Result<[i64; 4]> {
        let count = self.elements();
        ensure!((0..count as i64).contains(&flat), OutOfRange: "index {flat} is outside the {count} elements of {self}");
        Ok(unravel(flat as usize, self.shape()).map(|index| index as i64))
    }

    /// Like the two functions below, this is only for a tensor whose data lies in host memory.
    pub fn element(self, index: [i64; 4]) -> Result<Number> {
        let dtype = self.dtype();
        // SAFETY: a whole block of the tensor lies there.
        let block = unsafe { slice::from_raw_parts(self.block_at(index)?, dtype.block_bytes()) };
        Number::decode(dtype, block, index[0] as usize % dtype.block_len())
    }

    pub fn set_element(self, index: [i64; 4], value: Number) -> Result<()> {
        let bytes = value.encode(self.dtype())?;
        // SAFETY: a whole block of the tensor lies there, and `encode` refuses blocks longer than `bytes`.
        unsafe { self.block_at(index)?.copy_from(bytes.as_ptr(), self.dtype().block_bytes()) };
        Ok(())
    }

    /// Sets every element, and nothing between them. Zero suits every type, quantized ones too.
    pub fn fill(self, value: Number) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let bytes = if value == Number::Int(0) { [0; 8] } else { value.encode(self.dtype())? };
        let data = self.block_at([0; 4])?;
        for (offset, len) in self.layout().runs() {
            // SAFETY: a run lies within the tensor's span.
            let run = unsafe { slice::from_raw_parts_mut(data.add(offset), len) };
            if bytes == [0; 8] {
                run.fill(0);
                continue;
            }
            // Eight bytes are a whole number of elements of any plain type.
            let pattern: [u8; 8] = std::array::from_fn(|byte| bytes[byte % self.dtype().block_bytes()]);
            let (words, rest) = run.as_chunks_mut();
            words.fill(pattern);
            rest.copy_from_slice(&pattern[..rest.len()]);
        }
        Ok(())
    }

    fn block_at(self, index: [i64; 4]) -> Result<*mut u8> {
        let Layout { dtype, shape, strides } = self.layout();
        ensure!(
            (0..4).all(|dim| (0..shape[dim] as i64).contains(&index[dim])),
            OutOfRange: "index {index:?} is outside {self}"
        );
        ensure!(!self.data().is_null(), "{self} has no data; allocate it first");
        let rows: usize = (1..4).map(|dim| index[dim] as usize * strides[dim]).sum();
        Ok(self.data().wrapping_add(dtype.blocks(index[0] as usize) * strides[0] + rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Context;

    #[test]
    fn a_view_reaches_its_own_elements_and_no_others() {
        let ctx = Context::growing(false).unwrap();
        for dtype in [Type::F32, Type::F16, Type::BF16, Type::F64, Type::I8, Type::I16, Type::I32, Type::I64] {
            let base = ctx.new_tensor(dtype, [5, 4, 1, 1]).unwrap();
            base.fill(Number::Float(-1.0)).unwrap();
            let corner = Layout { shape: [3, 2, 1, 1], ..base.layout() }.reordered([1, 0, 2, 3]);
            let view = ctx.new_view(base, corner, 6 * dtype.block_bytes()).unwrap();
            view.fill(Number::Int(7)).unwrap();
            view.set_element(view.unravel(1).unwrap(), Number::Int(-9)).unwrap();
            let all: Vec<_> = (0..20).map(|flat| base.element(base.unravel(flat).unwrap()).unwrap().to_i32()).collect();
            assert_eq!(all, [[-1; 5], [-1, 7, 7, 7, -1], [-1, -9, 7, 7, -1], [-1; 5]].concat(), "{dtype}");
            assert!(view.element([2, 0, 0, 0]).is_err() && view.unravel(6).is_err() && view.unravel(-1).is_err());
        }
    }

    #[test]
    fn large_integers_stay_exact() {
        let ctx = Context::growing(false).unwrap();
        let tensor = ctx.new_tensor(Type::I32, [1; 4]).unwrap();
        tensor.fill(Number::Int(16_777_217)).unwrap();
        assert_eq!(tensor.element([0; 4]).unwrap(), Number::Int(16_777_217));
    }
}
