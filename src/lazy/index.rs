//! NumPy's indexing.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::node::checked_shape;
use super::shape::{broadcast, joint_shape};
use super::{DType, Operand, Tensor};
use crate::error::Result;
use crate::layers::{self, EXACT_IN_F32, converted, shaped};
use crate::ops::Placement::New;
use crate::ops::{legal, slice};

/// What is taken of one axis. It is usually made from an integer, a range or a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// One position, which removes the axis. A negative one counts from the end.
    At(i64),
    /// NumPy's `start:stop:step`. A bound beyond either end is cut to it.
    Range(Option<i64>, Option<i64>, i64),
    /// The positions that an integer tensor lists. Several such tensors broadcast together.
    Take(Tensor),
    /// NumPy's `None`: a new axis of length 1.
    NewAxis,
    /// NumPy's `...`: all the axes that nothing else names.
    Ellipsis,
}

const ALL: Index = Index::Range(None, None, 1);

macro_rules! conversions {
    ($($integer:ty),+) => {$(
        conversions!(@ $integer => |at| Self::At(wide(at)));
        conversions!(@ Range<$integer> => |range| Self::Range(Some(wide(range.start)), Some(wide(range.end)), 1));
        conversions!(@ RangeFrom<$integer> => |range| Self::Range(Some(wide(range.start)), None, 1));
        conversions!(@ RangeTo<$integer> => |range| Self::Range(None, Some(wide(range.end)), 1));
    )+};
    (@ $source:ty => |$value:pat_param| $index:expr) => {
        impl From<$source> for Index {
            fn from($value: $source) -> Self {
                $index
            }
        }
    };
}
conversions!(i32, usize);
conversions!(@ RangeFull => |_| ALL);
conversions!(@ &Tensor => |tensor| Self::Take(tensor.clone()));

fn wide(position: impl TryInto<i64>) -> i64 {
    position.try_into().unwrap_or(i64::MAX)
}

/// One [`Index`], a tuple of up to four, or a `Vec` of them.
pub trait Indices {
    #[doc(hidden)]
    fn into_list(self, _: Token) -> Vec<Index>;
}

/// Other crates cannot name this, so they cannot implement [`Indices`].
pub struct Token;

impl<I: Into<Index>> Indices for I {
    fn into_list(self, _: Token) -> Vec<Index> {
        vec![self.into()]
    }
}

impl Indices for Vec<Index> {
    fn into_list(self, _: Token) -> Vec<Index> {
        self
    }
}

macro_rules! tuples {
    ($(($($item:ident $position:tt),+))+) => {$(
        impl<$($item: Into<Index>),+> Indices for ($($item),+) {
            fn into_list(self, _: Token) -> Vec<Index> {
                vec![$(self.$position.into()),+]
            }
        }
    )+};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Indices, worked out for one tensor.
#[derive(Default)]
struct Selection {
    /// One for each axis, in ggml's order.
    ranges: Vec<slice::Range>,
    /// The shape that those leave.
    sliced: Vec<usize>,
    /// The shape of the result, without the axes that the tensors of positions give it.
    shape: Vec<usize>,
    /// Each of those tensors, and its axis.
    taken: Vec<(usize, Tensor)>,
    /// Where in `shape` their axes go.
    place: usize,
}

impl Selection {
    fn new(tensor: &Tensor, indices: Vec<Index>) -> Result<Self> {
        let named = indices.iter().filter(|index| !matches!(index, Index::NewAxis | Index::Ellipsis)).count();
        ensure!(named <= tensor.axes(), OutOfRange: "{tensor:?} has too few axes for {named} indices");
        let ellipses = indices.iter().filter(|index| matches!(index, Index::Ellipsis)).count();
        ensure!(ellipses <= 1, "an index can have only one ellipsis");

        // As in NumPy, tensors and integers that stand together keep their place, and otherwise come first.
        let is_listed = |index: &Index| matches!(index, Index::At(_) | Index::Take(_));
        let stand_together = indices.split(|index| !is_listed(index)).filter(|run| !run.is_empty()).count() == 1;
        let mut selection = Self::default();
        for index in indices.into_iter().chain((ellipses == 0).then_some(Index::Ellipsis)) {
            if stand_together && is_listed(&index) {
                selection.place = selection.shape.len();
            }
            match index {
                Index::Ellipsis => (named..tensor.axes()).try_for_each(|_| selection.add(tensor, ALL))?,
                index => selection.add(tensor, index)?,
            }
        }
        Ok(selection)
    }

    fn add(&mut self, tensor: &Tensor, index: Index) -> Result<()> {
        let axis = self.sliced.len();
        let len = tensor.shape().get(axis).map_or(0, |&len| len as i64);
        let (range, kept) = match index {
            Index::At(at) => {
                ensure!((-len..len).contains(&at), OutOfRange: "index {at} is outside axis {axis} of {tensor:?}");
                (slice::Range { start: at.rem_euclid(len), stop: at.rem_euclid(len) + 1, step: 1 }, 1)
            }
            Index::Range(start, stop, step) => {
                ensure!(step != 0, "the step along axis {axis} of {tensor:?} cannot be zero");
                let (first, end) = if step < 0 { (len - 1, -1) } else { (0, len) };
                let within =
                    |bound: i64| (if bound < 0 { bound + len } else { bound }).clamp(first.min(end), first.max(end));
                let distance = (stop.map_or(end, within) - start.map_or(first, within)) * step.signum();
                let kept = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
                self.shape.push(kept);
                let [start, stop] =
                    [start, stop].map(|bound| bound.map_or(slice::Range::OMIT, |bound| bound.max(-len - 1)));
                (slice::Range { start, stop, step }, kept)
            }
            Index::Take(positions) => {
                positions.check_positions(-len..len, None, format_args!("axis {axis} of {tensor:?}"))?;
                self.taken.push((axis, positions));
                (slice::Range::ALL, len as usize)
            }
            Index::NewAxis | Index::Ellipsis => {
                self.shape.push(1);
                return Ok(());
            }
        };
        self.ranges.insert(0, range);
        self.sliced.push(kept);
        Ok(())
    }

    /// Looks the listed positions up in the `sliced` tensor, as rows of a matrix.
    fn gather(&self, sliced: &Tensor) -> Result<Tensor> {
        let listed = broadcast("indexing", &self.taken.iter().map(|(_, positions)| positions).collect::<Vec<_>>())?;
        let mut order: Vec<_> = self.taken.iter().map(|&(axis, _)| axis).collect();
        let rows: usize = order.iter().map(|&axis| self.sliced[axis]).product();
        order.extend((0..sliced.axes()).filter(|axis| self.taken.iter().all(|(taken, _)| taken != axis)));

        let (before, after) = self.shape.split_at(self.place);
        let shape = [before, &listed, after].concat();
        checked_shape(&shape)?;
        let [outer, count, inner]: [usize; 3] = [before, &listed, after].map(|part| part.iter().product());
        let table = sliced.in_order(&order)?.with_shape(&[rows, outer * inner])?;
        let found = table.rows_at(&self.row_numbers(rows)?.with_shape(&[count])?)?;
        let found = if sliced.is_integer() { found.astype(sliced.dtype())? } else { found };
        found.with_shape(&[count, outer, inner])?.in_order(&[1, 0, 2])?.with_shape(&shape)
    }

    /// The tensors of positions, joined into one that counts the rows.
    fn row_numbers(&self, rows: usize) -> Result<Tensor> {
        if let [(_, only)] = &self.taken[..]
            && only.known_integers()?.is_some_and(|positions| positions.iter().all(|&position| position >= 0))
        {
            return Ok(only.clone());
        }
        ensure!(rows <= EXACT_IN_F32, Unsupported: "such indices can choose among 2^24 positions, not {rows}");
        let mut row = Tensor::zeros(&[])?;
        for (axis, positions) in &self.taken {
            let len = self.sliced[*axis];
            // Through a table of all positions, one that is out of range fails, and cannot stray into the next row.
            let wrapped = (positions + positions.less(0)? * len as f32)?.astype(DType::I32)?;
            let all = Tensor::arange(0..len)?.with_shape(&[len, 1])?;
            let checked = all.rows_at(&wrapped.with_shape(&[wrapped.elements()])?)?.with_shape(positions.shape())?;
            row = ((row * len as f32)? + checked)?;
        }
        row.astype(DType::I32)
    }
}

/// # Indexing
impl Tensor {
    /// NumPy's `x[indices]`.
    ///
    /// ```
    /// use ggml::{Index, Tensor};
    ///
    /// let x = Tensor::arange(0..6)?.reshape([2, 3])?;
    /// assert_eq!(x.slice(-1)?.to_vec::<i32>()?, [3, 4, 5]);
    /// assert_eq!(x.slice((.., 1..))?.to_vec::<i32>()?, [1, 2, 4, 5]);
    /// assert_eq!(x.slice((0, Index::Range(None, None, -1)))?.to_vec::<i32>()?, [2, 1, 0]);
    /// assert_eq!(x.slice((1, &Tensor::new(&[2, 0], &[2])?))?.to_vec::<i32>()?, [5, 3]);
    /// # Ok::<(), ggml::Error>(())
    /// ```
    pub fn slice(&self, indices: impl Indices) -> Result<Self> {
        let selection = Selection::new(self, indices.into_list(Token))?;
        let ranges = selection.ranges.clone();
        let keeps_axis =
            |dim: usize| ranges[dim].step == 1 && selection.sliced[self.dim(dim)] == self.shape()[self.dim(dim)];
        let sliced = match (0..self.axes()).position(|dim| !keeps_axis(dim)) {
            None => self.current(),
            Some(innermost) => {
                let source = if innermost == 0 { self.unquantized()? } else { self.clone() };
                source.map("slice", &selection.sliced, move |ctx, a| slice::slice(ctx, a, &ranges))?
            }
        };
        if selection.taken.is_empty() { sliced.with_shape(&selection.shape) } else { selection.gather(&sliced) }
    }

    /// A copy in which `value`, broadcast, replaces the part that integers and ranges select: NumPy's `x[indices] = value`.
    pub fn with_slice(&self, indices: impl Indices, value: impl Operand) -> Result<Self> {
        let Selection { ranges, sliced, shape, taken, .. } = Selection::new(self, indices.into_list(Token))?;
        ensure!(taken.is_empty(), Unsupported: "only integers and ranges can select what is assigned to; use where");
        let value = value.into_tensor()?;
        let fits = joint_shape(value.shape(), &shape).is_some_and(|joint| joint == shape);
        ensure!(fits, "{value:?} cannot be broadcast to the part {shape:?} of {self:?}");
        let value = value.broadcast_to(&shape)?.with_shape(&sliced)?;
        Self::derive("assignment", &[&self.unquantized()?, &value], self.shape(), move |ctx, both| {
            slice::set_slice(ctx, both[0], &ranges, converted(ctx, both[1], both[0].dtype())?, New)
        })
    }

    /// The rows of this matrix that `ids` name.
    pub(super) fn rows_at(&self, ids: &Self) -> Result<Self> {
        Self::derive("look-up", &[self, ids], &[ids.shape(), &self.shape()[1..]].concat(), |ctx, both| {
            let table = legal::layout(ctx, both[0], |layout| layout.has_contiguous_rows())?;
            layers::embedding(ctx, table, shaped(ctx, both[1], [both[1].elements(), 1, 1, 1])?)
        })
    }

    /// The values of an integer tensor, unless finding them means running a model.
    fn known_integers(&self) -> Result<Option<Vec<i32>>> {
        let is_cheap =
            self.0.value.get().is_some() || self.0.nearest.is_none() && !self.0.is_traced && !self.0.is_tracked;
        is_cheap.then(|| self.to_vec()).transpose()
    }

    /// Refuses positions outside `allowed` now if they are known. Otherwise the computation does.
    pub(super) fn check_positions(
        &self,
        allowed: Range<i64>,
        ignored: Option<i32>,
        place: std::fmt::Arguments,
    ) -> Result<()> {
        ensure!(self.is_integer(), "positions in {place} must be integers, not {self:?}");
        let is_outside = |&position: &i32| Some(position) != ignored && !allowed.contains(&position.into());
        match self.known_integers()?.unwrap_or_default().into_iter().find(is_outside) {
            Some(position) => bail!(OutOfRange: "index {position} is outside {place}"),
            None => Ok(()),
        }
    }
}
