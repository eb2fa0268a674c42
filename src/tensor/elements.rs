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
    pub fn encode(self, dtype: Type) -> Result<[u8; 8]> {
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

    /// [`Self::unravel`] for any number: the last coordinate takes what is left, and a negative number gives negative ones.
    pub fn coordinates(self, mut flat: i64) -> Result<[i64; 4]> {
        let [n0, n1, n2, _] = self.shape().map(|len| len as i64);
        ensure!(n0.min(n1).min(n2) > 0, OutOfRange: "{self} has no elements, so {flat} has no coordinates");
        let [i0, i1, i2] = [n0, n1, n2].map(|len| {
            let index = flat % len;
            flat /= len;
            index
        });
        Ok([i0, i1, i2, flat])
    }

    /// The byte offset of the block that holds an element, and the element's position in it. A coordinate may lie outside
    /// its axis if the address is inside the tensor, since programs pass a flat index as the first coordinate.
    pub fn locate(self, mut index: [i64; 4]) -> Result<(usize, usize)> {
        let (layout, given) = (self.layout(), index);
        let block_len = layout.dtype.block_len() as i64;
        index[0] = given[0].div_euclid(block_len);
        let offset =
            (0..4).try_fold(0i64, |sum, dim| sum.checked_add(index[dim].checked_mul(layout.strides[dim] as i64)?));
        let is_inside = |&offset: &i64| offset >= 0 && offset as usize + layout.dtype.block_bytes() <= layout.span();
        let offset = offset.filter(is_inside).ok_or_else(|| error!(OutOfRange: "index {given:?} is outside {self}"))?;
        Ok((offset as usize, given[0].rem_euclid(block_len) as usize))
    }

    /// Like the two functions below, this is only for a tensor whose data lies in host memory.
    pub fn element(self, index: [i64; 4]) -> Result<Number> {
        let (dtype, (offset, position)) = (self.dtype(), self.locate(index)?);
        // SAFETY: a whole block of the tensor lies there.
        let block = unsafe { slice::from_raw_parts(self.address(offset)?, dtype.block_bytes()) };
        Number::decode(dtype, block, position)
    }

    pub fn set_element(self, index: [i64; 4], value: Number) -> Result<()> {
        let (bytes, (offset, _)) = (value.encode(self.dtype())?, self.locate(index)?);
        // SAFETY: a whole block of the tensor lies there, and `encode` refuses blocks longer than `bytes`.
        unsafe { self.address(offset)?.copy_from(bytes.as_ptr(), self.dtype().block_bytes()) };
        Ok(())
    }

    /// Sets every element, and nothing between them. Zero suits every type, quantized ones too.
    pub fn fill(self, value: Number) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let bytes = if value == Number::Int(0) { [0; 8] } else { value.encode(self.dtype())? };
        let data = self.address(0)?;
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

    fn address(self, offset: usize) -> Result<*mut u8> {
        ensure!(!self.data().is_null(), "{self} has no data; allocate it first");
        Ok(self.data().wrapping_add(offset))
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
            assert!(
                view.element([2, 0, 0, 0]).is_err()
                    && view.element([0, -1, 0, 0]).is_err()
                    && view.unravel(6).is_err()
                    && view.unravel(-1).is_err()
            );
        }
    }

    #[test]
    fn a_coordinate_may_leave_its_axis_but_not_the_tensor() {
        let ctx = Context::growing(false).unwrap();
        let matrix = ctx.new_tensor(Type::I32, [3, 2, 1, 1]).unwrap();
        (0..6).for_each(|flat| matrix.set_element([flat, 0, 0, 0], Number::Int(10 * flat)).unwrap());
        let read = |index| matrix.element(index).ok().map(Number::to_i32);
        assert_eq!([[1, 1, 0, 0], [-1, 1, 0, 0], [-1, 0, 1, 0]].map(read), [Some(40), Some(20), Some(50)]);
        assert_eq!([[6, 0, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1], [i64::MAX; 4]].map(read), [None; 4]);
        assert_eq!(
            [5, 6, -4].map(|flat| matrix.coordinates(flat).unwrap()),
            [[2, 1, 0, 0], [0, 0, 0, 1], [-1, -1, 0, 0]]
        );
    }

    #[test]
    fn large_integers_stay_exact() {
        let ctx = Context::growing(false).unwrap();
        let tensor = ctx.new_tensor(Type::I32, [1; 4]).unwrap();
        tensor.fill(Number::Int(16_777_217)).unwrap();
        assert_eq!(tensor.element([0; 4]).unwrap(), Number::Int(16_777_217));
    }
}
