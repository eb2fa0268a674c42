//! Where the elements of a view lie in the contiguous memory under it.

use std::ops::Range;

/// The most axes of a tensor.
pub const MAX_AXES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    /// It is 0 where the axis is broadcast, and negative where it is reversed.
    pub step: isize,
}

/// Evenly spaced positions along an axis. How many there are is known from a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub step: isize,
}

impl Span {
    pub const WHOLE: Self = Self::from(0);

    pub const fn from(start: usize) -> Self {
        Self { start, step: 1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Of the first element.
    pub offset: usize,
    pub axes: Vec<Axis>,
}

impl Geometry {
    pub fn contiguous(shape: &[usize]) -> Self {
        let (mut axes, mut step) = (vec![Axis { len: 0, step: 0 }; shape.len()], 1);
        for (axis, &len) in axes.iter_mut().zip(shape).rev() {
            *axis = Axis { len, step };
            step *= len as isize;
        }
        Self { offset: 0, axes }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn elements(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    pub fn is_contiguous(&self) -> bool {
        let follows = |run: isize, axis: &Axis| (axis.len == 1 || axis.step == run).then(|| run * axis.len as isize);
        self.axes.iter().rev().try_fold(1, follows).is_some()
    }

    /// From the lowest offset of an element to past the highest. It must have elements.
    pub fn extent(&self) -> Range<usize> {
        let reaches = || self.axes.iter().map(|axis| (axis.len as isize - 1) * axis.step);
        let end = |reach: isize| self.offset.wrapping_add_signed(reach);
        end(reaches().map(|reach| reach.min(0)).sum())..end(reaches().map(|reach| reach.max(0)).sum()) + 1
    }

    /// Only these axes, in this order.
    pub fn picked(&self, order: impl IntoIterator<Item = usize>) -> Self {
        Self { offset: self.offset, axes: order.into_iter().map(|axis| self.axes[axis]).collect() }
    }

    pub fn sliced(&self, spans: &[Span], shape: &[usize]) -> Self {
        let mut sliced = self.clone();
        for ((axis, span), &len) in sliced.axes.iter_mut().zip(spans).zip(shape) {
            sliced.offset = sliced.offset.wrapping_add_signed(span.start as isize * axis.step);
            *axis = Axis { len, step: if len > 1 { axis.step * span.step } else { axis.step } };
        }
        sliced
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.axes.len();
        let axis = |(index, &len): (usize, &usize)| match index.checked_sub(added).map(|own| self.axes[own]) {
            Some(own) if own.len == len => own,
            _ => Axis { len, step: 0 },
        };
        Self { offset: self.offset, axes: shape.iter().enumerate().map(axis).collect() }
    }

    /// The same elements in the same order, if steps can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let (mut runs, mut result) = (self.merged().axes, Self { offset: self.offset, ..Self::contiguous(shape) });
        if shape.contains(&0) {
            return Some(result);
        }
        let mut run = Axis { len: 1, step: 1 };
        for axis in result.axes.iter_mut().rev() {
            if run.len == 1 && axis.len > 1 {
                run = runs.pop()?;
            }
            run.len.is_multiple_of(axis.len).then_some(())?;
            axis.step = run.step;
            run = Axis { len: run.len / axis.len, step: run.step * axis.len as isize };
        }
        Some(result)
    }

    /// The same elements in the same order, with as few axes as possible.
    pub fn merged(&self) -> Self {
        let [merged] = Self::merged_together([self]);
        merged
    }

    /// [`Self::merged`] for views of one shape, which still have one afterwards.
    pub fn merged_together<const N: usize>(views: [&Self; N]) -> [Self; N] {
        let mut merged = views.map(|view| Self { offset: view.offset, axes: Vec::with_capacity(view.axes.len()) });
        for index in (0..views[0].axes.len()).filter(|&index| views[0].axes[index].len != 1) {
            let joins = views.iter().zip(&merged).all(|(view, merged)| {
                let Axis { len, step } = view.axes[index];
                merged.axes.last().is_some_and(|outer| outer.step == step * len as isize)
            });
            for (view, merged) in views.iter().zip(&mut merged) {
                let (Axis { len, step }, outer) = (view.axes[index], merged.axes.pop_if(|_| joins));
                merged.axes.push(Axis { len: len * outer.map_or(1, |outer| outer.len), step });
            }
        }
        merged
    }

    /// The distance from the first element to the one with this number, counted with the last axis fastest.
    #[inline]
    pub fn distance_of(&self, mut number: usize) -> isize {
        let Some((first, others)) = self.axes.split_first() else { return 0 };
        let mut distance = 0;
        for axis in others.iter().rev() {
            distance += (number % axis.len) as isize * axis.step;
            number /= axis.len;
        }
        distance + number as isize * first.step
    }

    /// The last axis, along which the runs lie.
    #[inline]
    pub fn inner(&self) -> Axis {
        self.axes.last().copied().unwrap_or(Axis { len: 1, step: 1 })
    }

    /// Cuts the elements with these numbers into runs along the last axis. `visit` gets the offset of a run's first
    /// element, and its place among the numbers.
    #[inline]
    pub fn for_runs(&self, numbers: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        if numbers.is_empty() {
            return;
        }
        let (inner, outer) = (self.inner(), &self.axes[..self.axes.len().saturating_sub(1)]);
        let (mut within, mut row) = (numbers.start % inner.len, numbers.start / inner.len);
        let (mut index, mut start) = ([0; MAX_AXES], self.offset as isize);
        for (index, axis) in index.iter_mut().zip(outer).rev() {
            (*index, row) = (row % axis.len, row / axis.len);
            start += *index as isize * axis.step;
        }
        let mut done = 0;
        while done < numbers.len() {
            let len = (inner.len - within).min(numbers.len() - done);
            visit((start + within as isize * inner.step) as usize, done..done + len);
            (done, within) = (done + len, 0);
            for (index, axis) in index.iter_mut().zip(outer).rev() {
                (*index, start) = (*index + 1, start + axis.step);
                if *index < axis.len {
                    break;
                }
                (*index, start) = (0, start - axis.len as isize * axis.step);
            }
        }
    }
}
