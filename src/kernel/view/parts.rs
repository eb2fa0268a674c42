//! Cuts writable views into boxes that different tasks can own.

use std::marker::PhantomData;
use std::ops::Range;

use super::{RawView, ViewMut};
use crate::tensor::Shape;

/// The same box of `N` views.
pub struct Part<'a, const N: usize> {
    /// Where it lies in the whole, along each dimension.
    pub ranges: [Range<usize>; 4],
    pub views: [ViewMut<'a>; N],
}

/// Boxes are numbered with dimension 0 fastest. Those at the far edges may be smaller.
pub(in crate::kernel) struct Grid<'a, const N: usize> {
    outputs: [RawView; N],
    size: Shape,
    /// Boxes along each dimension.
    counts: Shape,
    owned: PhantomData<ViewMut<'a>>,
}

impl<'a, const N: usize> Grid<'a, N> {
    /// The views have one shape.
    pub fn new(outputs: [ViewMut<'a>; N], size: Shape) -> Self {
        let (shape, size) = (outputs[0].shape(), size.map(|len| len.max(1)));
        assert!(outputs.iter().all(|output| output.shape() == shape));
        let counts = std::array::from_fn(|dim| shape[dim].div_ceil(size[dim]));
        Self { outputs: outputs.map(|output| output.raw()), size, counts, owned: PhantomData }
    }

    pub fn outputs(&self) -> &[RawView] {
        &self.outputs
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// # Safety
    /// No box is asked for twice, and if elements share addresses, all boxes stay on one thread.
    pub unsafe fn part(&self, mut number: usize) -> Part<'a, N> {
        let shape = self.outputs[0].shape();
        let ranges: [Range<usize>; 4] = std::array::from_fn(|dim| {
            let start = number % self.counts[dim] * self.size[dim];
            number /= self.counts[dim];
            start..shape[dim].min(start + self.size[dim])
        });
        let cut = |whole: RawView| (0..4).fold(whole, |view, dim| view.narrowed(dim, ranges[dim].clone()));
        // SAFETY: the grid owns the outputs, and the caller's promise keeps the boxes apart.
        let views = self.outputs.map(|whole| unsafe { cut(whole).writable() });
        Part { ranges, views }
    }
}

impl ViewMut<'_> {
    /// Visits boxes of up to `size` elements in turn.
    pub fn for_each_part<E>(self, size: Shape, mut visit: impl FnMut(Part<1>) -> Result<(), E>) -> Result<(), E> {
        let grid = Grid::new([self], size);
        // SAFETY: a box lives only during its visit.
        (0..grid.len()).try_for_each(|number| visit(unsafe { grid.part(number) }))
    }
}
