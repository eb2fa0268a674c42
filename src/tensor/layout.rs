//! A type, a shape and strides: where each element of a tensor lies.

use std::fmt;

use crate::dtype::Type;
use crate::error::Result;

/// Elements along each dimension, the fastest first.
pub type Shape = [usize; 4];

/// Checks one to four lengths from C and pads them with ones.
pub fn shape_from(lengths: &[i64]) -> Result<Shape> {
    ensure!((1..=4).contains(&lengths.len()), "a tensor has 1 to 4 dimensions, not {}", lengths.len());
    let mut shape = [1; 4];
    for (target, &length) in shape.iter_mut().zip(lengths) {
        *target = usize::try_from(length).map_err(|_| error!("the shape {lengths:?} has a negative length"))?;
    }
    Ok(shape)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub dtype: Type,
    pub shape: Shape,
    /// Bytes from one index to the next; along dimension 0, from one block to the next.
    pub strides: [usize; 4],
}

impl Layout {
    /// Refuses rows that are not whole blocks, and sizes that overflow.
    pub fn contiguous(dtype: Type, shape: Shape) -> Result<Self> {
        let block = dtype.block_len();
        ensure!(
            shape[0].is_multiple_of(block),
            "rows of {dtype} hold whole blocks of {block} elements, so their length cannot be {}",
            shape[0]
        );
        let product = |first: usize, rest: &[usize]| {
            let product = rest.iter().try_fold(first, |product, &len| product.checked_mul(len.max(1)));
            product.is_some_and(|product| product <= isize::MAX as usize)
        };
        let blocks = [dtype.blocks(shape[0]), shape[1], shape[2], shape[3]];
        ensure!(
            product(1, &shape) && product(dtype.block_bytes(), &blocks),
            "a tensor of {dtype} {shape:?} is too large: its size overflows"
        );
        Ok(Self::packed(dtype, shape))
    }

    /// [`Self::contiguous`] for a shape that is known to be valid.
    #[inline]
    pub fn packed(dtype: Type, shape: Shape) -> Self {
        let row = dtype.row_bytes(shape[0]);
        Self { dtype, shape, strides: [dtype.block_bytes(), row, row * shape[1], row * shape[1] * shape[2]] }
    }

    #[inline]
    pub fn elements(&self) -> usize {
        self.shape[0] * self.rows()
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.shape[1] * self.shape[2] * self.shape[3]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The shape with dimension 0 counted in blocks.
    #[inline]
    pub fn block_shape(&self) -> Shape {
        [self.dtype.blocks(self.shape[0]), self.shape[1], self.shape[2], self.shape[3]]
    }

    /// Bytes from the first element to the end of the last, gaps included. Saturates rather than wraps.
    #[inline]
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let reach = |span: usize, (len, stride): (usize, usize)| {
            span.saturating_add(len.saturating_sub(1).saturating_mul(stride))
        };
        self.block_shape().into_iter().zip(self.strides).fold(self.dtype.block_bytes(), reach)
    }

    /// `ggml_nbytes`. It equals the span, but for a quantized tensor whose blocks are not adjacent.
    pub fn nbytes(&self) -> usize {
        if self.is_empty() || !self.dtype.is_quantized() {
            return self.span();
        }
        let rows = Self { shape: [self.dtype.block_len(), self.shape[1], self.shape[2], self.shape[3]], ..*self };
        let row = self.shape[0].saturating_mul(self.strides[0]) / self.dtype.block_len();
        (rows.span() - self.dtype.block_bytes()).saturating_add(row)
    }

    /// Dimensions up to the last that is longer than 1; at least 1.
    pub fn n_dims(&self) -> usize {
        self.shape.iter().rposition(|&len| len > 1).map_or(1, |last| last + 1)
    }

    /// Whether the elements of each row are adjacent.
    #[inline]
    pub fn has_contiguous_rows(&self) -> bool {
        self.strides[0] == self.dtype.block_bytes() || self.shape[0] == self.dtype.block_len()
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_contiguous_between(0, 4)
    }

    /// Whether rows are contiguous, and each dimension above `free` and below `end` follows the one before without a gap.
    #[inline]
    pub fn is_contiguous_between(&self, free: usize, end: usize) -> bool {
        let mut adjacent = self.dtype.row_bytes(self.shape[0]);
        self.has_contiguous_rows()
            && (1..end).all(|dim| {
                let stride = if dim <= free { self.strides[dim] } else { adjacent };
                adjacent = stride.wrapping_mul(self.shape[dim]);
                self.shape[dim] == 1 || self.strides[dim] == stride
            })
    }

    /// Whether the elements fill their span, in any order.
    pub fn is_gapless(&self) -> bool {
        self.nbytes() == self.dtype.row_bytes(self.elements())
    }

    /// Whether each dimension steps over all those with smaller strides, so that no two elements share memory.
    pub fn is_nested(&self) -> bool {
        let (lens, mut span) = (self.block_shape(), self.dtype.block_bytes());
        self.dims_by_stride().all(|dim| {
            let clear = self.strides[dim] >= span;
            span = span.saturating_add(self.strides[dim].saturating_mul(lens[dim] - 1));
            clear
        })
    }

    /// True if two elements may share an address, as under a stride of 0.
    #[inline]
    pub fn may_overlap_itself(&self) -> bool {
        !(self.is_contiguous() || self.is_empty() || self.is_nested())
    }

    /// In a nested layout, the index of the block that starts at byte `offset`.
    pub fn index_at(&self, mut offset: usize) -> Option<Shape> {
        let (lens, mut index) = (self.block_shape(), [0; 4]);
        for dim in self.dims_by_stride().rev() {
            index[dim] = offset.checked_div(self.strides[dim]).filter(|&index| index < lens[dim])?;
            offset %= self.strides[dim];
        }
        (offset == 0).then_some(index)
    }

    /// The byte at which the block with this index starts.
    pub fn offset_of(&self, index: Shape) -> usize {
        (0..4).map(|dim| index[dim] * self.strides[dim]).sum()
    }

    /// The dimensions that are longer than 1, the fastest in memory first.
    fn dims_by_stride(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let (lens, mut dims) = (self.block_shape(), [0, 1, 2, 3]);
        dims.sort_by_key(|&dim| self.strides[dim]);
        dims.into_iter().filter(move |&dim| lens[dim] > 1)
    }

    /// Whether dimension 2 is the fastest in memory, then 0, then 1.
    pub fn has_contiguous_channels(&self) -> bool {
        let [x, y, channel, _] = self.strides;
        channel == self.dtype.block_bytes() && channel < x && x < y
    }

    /// False for a quantized tensor that was permuted so that its blocks no longer run along dimension 0.
    pub fn has_whole_blocks(&self) -> bool {
        self.shape[0].is_multiple_of(self.dtype.block_len())
            && (self.strides[0] == self.dtype.block_bytes() || self.is_empty())
    }

    pub fn is_transposed(&self) -> bool {
        self.strides[0] > self.strides[1]
    }

    pub fn is_permuted(&self) -> bool {
        !self.strides.is_sorted()
    }

    /// Whether whole copies of this shape tile `shape`.
    #[inline]
    pub fn repeats_to(&self, shape: Shape) -> bool {
        if self.is_empty() { shape.contains(&0) } else { (0..4).all(|dim| shape[dim].is_multiple_of(self.shape[dim])) }
    }

    /// The layout whose dimension `i` is this one's dimension `order[i]`.
    #[inline]
    pub fn reordered(&self, order: [usize; 4]) -> Self {
        Self { dtype: self.dtype, shape: order.map(|dim| self.shape[dim]), strides: order.map(|dim| self.strides[dim]) }
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: Shape) -> Option<Self> {
        let mut result = Self::contiguous(self.dtype, shape).ok().filter(|new| new.elements() == self.elements())?;
        if self.is_empty() || self.is_contiguous() {
            return Some(result);
        }
        let mut old = self.block_shape().into_iter().zip(self.strides).filter(|&(len, _)| len > 1);
        // The evenly spaced blocks that no new dimension has taken yet.
        let (mut left, mut stride) = (1usize, self.dtype.block_bytes());
        for (dim, len) in result.block_shape().into_iter().enumerate() {
            while !left.is_multiple_of(len) {
                let (next_len, next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left {
                    return None;
                }
                left *= next_len;
            }
            result.strides[dim] = stride;
            (left, stride) = (left / len, stride * len);
        }
        Some(result)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dims = self.shape.iter().rposition(|&len| len != 1).map_or(1, |last| last + 1);
        write!(f, "{} {:?}", self.dtype, &self.shape[..dims])?;
        if !self.is_empty() && !self.is_contiguous() {
            write!(f, " with strides {:?}", &self.strides[..dims])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_reshapes_only_along_its_even_runs() {
        let slice = Layout { dtype: Type::F32, shape: [12, 5, 1, 1], strides: [4, 144, 720, 720] };
        assert_eq!(slice.reshaped([4, 3, 5, 1]).unwrap().strides, [4, 16, 144, 720]);
        assert_eq!(slice.reshaped([60, 1, 1, 1]), None);
        assert_eq!(slice.reshaped([12, 4, 1, 1]), None);
        assert_eq!((slice.span(), slice.is_contiguous(), slice.is_contiguous_between(1, 4)), (624, false, true));
    }

    #[test]
    fn impossible_shapes_are_refused() {
        assert!(Layout::contiguous(Type::F32, [1 << 31, 1 << 31, 1, 1]).is_err());
        assert!(Layout::contiguous(Type::Q4_0, [53, 1, 1, 1]).is_err());
        assert!(shape_from(&[5, -37]).is_err());
    }
}
