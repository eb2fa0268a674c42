//! NumPy's indexing.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::op::Op;
use super::shape::{broadcast, joint_shape};
use super::{DType, Operand, Tensor};
use crate::array::Span;
use crate::array::indexing::Update;
use crate::error::Result;

/// What is taken of one axis. It is usually made from an integer, a range or a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// One position, which removes the axis. A negative one counts from the end.
    At(i64),
    /// NumPy's `start:stop:step`. A bound beyond either end is cut to it.
    Range(Option<i64>, Option<i64>, i64),
    /// The positions that an integer tensor lists. Several such tensors broadcast together. Booleans cover as many axes as
    /// they have, and list where they are true, so they are computed at once.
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
    /// One for each axis.
    spans: Vec<Span>,
    /// The shape that those leave.
    sliced: Vec<usize>,
    /// The shape of the result, without the axes that the tensors of positions give it.
    shape: Vec<usize>,
    /// Each of those tensors, checked, and its axis.
    taken: Vec<(usize, Tensor)>,
    /// Where in `shape` their axes go.
    place: usize,
}

impl Index {
    fn mask(&self) -> Option<&Tensor> {
        if let Self::Take(tensor) = self { Some(tensor).filter(|tensor| tensor.dtype() == DType::BOOL) } else { None }
    }

    fn axes_covered(&self) -> usize {
        self.mask().map_or(usize::from(!matches!(self, Self::NewAxis | Self::Ellipsis)), Tensor::axes)
    }
}

fn check_mask(mask: &Tensor, tensor: &Tensor, axis: usize) -> Result<()> {
    let fits = mask.axes() > 0 && tensor.shape()[axis..].starts_with(mask.shape());
    ensure!(fits, OutOfRange: "the mask {mask:?} does not fit the axes of {tensor:?} from {axis} on");
    Ok(())
}

impl Selection {
    fn new(tensor: &Tensor, indices: Vec<Index>) -> Result<Self> {
        let named: usize = indices.iter().map(Index::axes_covered).sum();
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
            match (index.mask(), &index) {
                (Some(mask), _) => {
                    check_mask(mask, tensor, selection.sliced.len())?;
                    mask.nonzero()?.into_iter().try_for_each(|list| selection.add(tensor, Index::Take(list)))?;
                }
                (_, Index::Ellipsis) => (named..tensor.axes()).try_for_each(|_| selection.add(tensor, ALL))?,
                _ => selection.add(tensor, index)?,
            }
        }
        Ok(selection)
    }

    fn add(&mut self, tensor: &Tensor, index: Index) -> Result<()> {
        let axis = self.sliced.len();
        let len = tensor.shape().get(axis).map_or(0, |&len| len as i64);
        let (span, kept) = match index {
            Index::At(at) => {
                ensure!((-len..len).contains(&at), OutOfRange: "index {at} is outside axis {axis} of {tensor:?}");
                (Span::from(at.rem_euclid(len) as usize), 1)
            }
            Index::Range(start, stop, step) => {
                ensure!(step != 0, "the step along axis {axis} of {tensor:?} cannot be zero");
                let (first, end) = if step < 0 { (len - 1, -1) } else { (0, len) };
                let within =
                    |bound: i64| (if bound < 0 { bound + len } else { bound }).clamp(first.min(end), first.max(end));
                let start = start.map_or(first, within);
                let distance = (stop.map_or(end, within) - start) * step.signum();
                let kept = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
                self.shape.push(kept);
                (Span { start: start.max(0) as usize, step: if kept > 1 { step as isize } else { 1 } }, kept)
            }
            Index::Take(positions) => {
                let checked =
                    positions.positions_in(len as usize, true, None, format_args!("axis {axis} of {tensor:?}"))?;
                self.taken.push((axis, checked));
                (Span::WHOLE, len as usize)
            }
            Index::NewAxis | Index::Ellipsis => {
                self.shape.push(1);
                return Ok(());
            }
        };
        self.spans.push(span);
        self.sliced.push(kept);
        Ok(())
    }

    /// The lists in one shape, and the shape of the result.
    fn lists(&self) -> Result<(Vec<Tensor>, Vec<usize>)> {
        let listed = broadcast("indexing", &self.taken.iter().map(|(_, list)| list).collect::<Vec<_>>())?;
        let lists = self.taken.iter().map(|(_, list)| list.broadcast_to(&listed)).collect::<Result<_>>()?;
        Ok((lists, [&self.shape[..self.place], &listed, &self.shape[self.place..]].concat()))
    }

    /// The order of the sliced tensor's axes in which the listed ones stand together, and how many come before them.
    fn order(&self) -> (Vec<usize>, usize) {
        let outer = if self.place == 0 { 0 } else { self.taken[0].0 };
        let listed: Vec<_> = self.taken.iter().map(|&(axis, _)| axis).collect();
        let inner = (outer..self.sliced.len()).filter(|axis| !listed.contains(axis));
        ((0..outer).chain(listed.iter().copied()).chain(inner).collect(), outer)
    }
}

fn fitted(value: &Tensor, part: &[usize], whole: &Tensor) -> Result<Tensor> {
    // As in NumPy, the value may have more outer axes of length 1.
    let spare = value.shape().iter().take(value.axes().saturating_sub(part.len())).take_while(|&&len| len == 1).count();
    let fits = joint_shape(&value.shape()[spare..], part).is_some_and(|joint| joint == part);
    ensure!(fits, "{value:?} cannot be broadcast to the part {part:?} of {whole:?}");
    value.astype(whole.dtype())?.with_shape(&value.shape()[spare..])?.broadcast_to(part)
}

pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
    inverse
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
        let sliced = self.spanned(selection.spans.clone(), selection.sliced.clone())?;
        if selection.taken.is_empty() {
            return sliced.with_shape(&selection.shape);
        }
        let ((lists, shape), (order, outer)) = (selection.lists()?, selection.order());
        let (compact, outer) = sliced.in_order(&order)?.without_single_axes(outer, lists.len())?;
        compact.gathered(outer, &lists)?.with_shape(&shape)
    }

    /// A copy in which `value`, broadcast, replaces the part that is selected: NumPy's `x[indices] = value`.
    pub fn with_slice(&self, indices: impl Indices, value: impl Operand) -> Result<Self> {
        self.updated(indices, value, Update::Replace)
    }

    /// [`Self::with_slice`] that can also combine the values with the old ones, as NumPy's `add.at` does: a position that is
    /// listed twice gets both.
    pub fn updated(&self, indices: impl Indices, value: impl Operand, update: Update) -> Result<Self> {
        let (indices, value, whole) = (indices.into_list(Token), value.into_tensor()?, self.unquantized()?);
        // One mask and a value that is the same for all its positions need no list of them, and so suit a graph.
        if let ([index], Update::Replace) = (&indices[..], update)
            && let Some(mask) =
                index.mask().filter(|mask| value.elements() == 1 || value.axes() + mask.axes() <= self.axes())
        {
            check_mask(mask, self, 0)?;
            let part = &self.shape()[mask.axes()..];
            let mask = mask.with_shape(&[mask.shape(), &vec![1; part.len()]].concat())?;
            return mask.select(fitted(&value, part, &whole)?, &whole)?.astype(whole.dtype());
        }
        let selection = Selection::new(self, indices)?;
        let sliced = || whole.spanned(selection.spans.clone(), selection.sliced.clone());
        let part = if selection.taken.is_empty() {
            let value = fitted(&value, &selection.shape, &whole)?.with_shape(&selection.sliced)?;
            match update {
                Update::Replace => Ok(value),
                Update::Add => sliced()? + value,
                Update::Multiply => sliced()? * value,
                Update::Maximum => sliced()?.maximum(value),
                Update::Minimum => sliced()?.minimum(value),
            }
        } else {
            let ((lists, shape), (order, outer)) = (selection.lists()?, selection.order());
            let ordered = sliced()?.in_order(&order)?;
            let (compact, outer) = ordered.without_single_axes(outer, lists.len())?;
            let changed = compact.scattered(outer, &lists, &fitted(&value, &shape, &whole)?, update)?;
            changed.with_shape(ordered.shape())?.in_order(&inverse(&order))
        };
        whole.pasted(selection.spans, &part?.astype(whole.dtype())?)
    }

    /// Drops the axes of length 1 around the listed ones, since the lists may need their room. Also gives the new `outer`.
    fn without_single_axes(&self, outer: usize, listed: usize) -> Result<(Self, usize)> {
        let longer = |lengths: &[usize]| lengths.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
        let (before, (own, after)) = (longer(&self.shape()[..outer]), self.shape()[outer..].split_at(listed));
        Ok((self.with_shape(&[&before, own, &longer(after)].concat())?, before.len()))
    }

    /// `part` has this tensor's type.
    pub(super) fn pasted(&self, spans: Vec<Span>, part: &Self) -> Result<Self> {
        if part.shape() == self.shape() && spans.iter().all(|span| span.step == 1) {
            return Ok(part.current());
        }
        Self::derive(
            Op::Paste { regions: vec![spans], adds: false },
            &[self, part],
            self.dtype(),
            self.shape().to_vec(),
        )
    }
}
