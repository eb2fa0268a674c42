//! NumPy's slices, composed from views and copies.

use std::array::from_fn;

use super::composed::narrowed;
use super::copy::{cast, cont, cpy};
use super::formula::{Formula, along};
use super::view::{reshape, strided};
use super::{Backward, Placement, generate, index, legal, repeat};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, Layout, Shape, TensorRef};

/// NumPy's `start:stop:step` along one dimension. A negative index counts from the end, a bound beyond either end is
/// cut to it, and `GGML_RS_OMIT` leaves a bound out. The step must not be zero.
///
/// C: struct ggml_rs_range in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

impl Range {
    pub const OMIT: i64 = i64::MIN;
    pub const ALL: Self = Self { start: Self::OMIT, stop: Self::OMIT, step: 1 };

    fn within(self, len: usize) -> Result<Run> {
        let (len, backwards) = (len as i64, self.step < 0);
        ensure!(self.step != 0, "the step cannot be zero");
        let (first, end) = if backwards { (len - 1, -1) } else { (0, len) };
        let resolve = |bound: i64, default: i64| match bound {
            Self::OMIT => default,
            _ => (if bound < 0 { bound + len } else { bound }).clamp(first.min(end), first.max(end)),
        };
        let (start, stop, step) =
            (resolve(self.start, first), resolve(self.stop, end), self.step.unsigned_abs() as usize);
        Ok(match ((if backwards { start - stop } else { stop - start }).max(0) as usize).div_ceil(step) {
            0 => Run { lowest: 0, step: 1, len: 0, backwards: false },
            1 => Run { lowest: start as usize, step: 1, len: 1, backwards: false },
            len => Run { lowest: start as usize - if backwards { (len - 1) * step } else { 0 }, step, len, backwards },
        })
    }
}

/// The indices that a range selects.
#[derive(Clone, Copy)]
struct Run {
    lowest: usize,
    step: usize,
    len: usize,
    backwards: bool,
}

#[derive(Clone, Copy)]
struct Selection([Run; 4]);

impl Selection {
    /// Dimensions without a range are taken whole.
    fn new(a: TensorRef, ranges: &[Range]) -> Result<Self> {
        ensure!(ranges.len() <= 4, "{a} has 4 dimensions, so it cannot take {} ranges", ranges.len());
        let run = |dim: usize| {
            let run = ranges.get(dim).unwrap_or(&Range::ALL).within(a.shape()[dim]);
            run.map_err(|error| error.context(format_args!("dimension {dim} of {a}")))
        };
        let (runs @ [Run { lowest, step, len, backwards }, ..], block) =
            ([run(0)?, run(1)?, run(2)?, run(3)?], a.dtype().block_len());
        let whole_blocks = lowest.is_multiple_of(block) && len.is_multiple_of(block) && step == 1 && !backwards;
        ensure!(
            block == 1 || (whole_blocks && a.layout().has_whole_blocks()),
            Unsupported: "the rows of {a} can only be sliced into whole blocks of {block}, with a step of 1; cast it to f32"
        );
        Ok(Self(runs))
    }

    fn shape(self) -> Shape {
        self.0.map(|run| run.len)
    }

    /// The selected elements of `a` in rising order, and the byte of `a` at which they start.
    fn view(self, ctx: &Context, a: TensorRef) -> Result<(TensorRef, usize)> {
        let mut start = self.0.map(|run| run.lowest);
        start[0] /= a.dtype().block_len();
        let strides = from_fn(|dim| a.strides()[dim] * self.0[dim].step);
        let offset = a.layout().offset_of(start);
        Ok((strided(ctx, a, Layout { dtype: a.dtype(), shape: self.shape(), strides }, offset)?, offset))
    }

    fn reversed(self, ctx: &Context, a: TensorRef) -> Result<TensorRef> {
        (0..4).filter(|&dim| self.0[dim].backwards).try_fold(a, |a, dim| flip(ctx, a, dim))
    }

    fn assign(self, ctx: &Context, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
        let whole = if placement == Placement::New { cont(ctx, a)? } else { a };
        let (part, offset) = self.view(ctx, whole)?;
        let written = cpy(ctx, Formula(ctx).repeated_to(self.reversed(ctx, b)?, self.shape())?, part)?;
        // A view from the written part back out to the whole. Its second source, which backends ignore as they do
        // all of a view, tells the backward walk where the other elements come from.
        let result = strided(ctx, written, whole.layout(), offset.wrapping_neg())?;
        result.set_src(1, Some(whole));
        Ok(result.name_after(a, " (assigned)"))
    }
}

/// A view, unless a step is negative: then a contiguous copy.
pub fn slice(ctx: &Context, a: TensorRef, ranges: &[Range]) -> Result<TensorRef> {
    let selection = Selection::new(a, ranges)?;
    let rising = selection.view(ctx, a)?.0;
    match selection.reversed(ctx, rising)? {
        same if same != rising => legal::contiguous(ctx, same),
        // A single element too, so that no length makes the result share memory with `a`.
        _ if ranges.iter().any(|range| range.step < 0) => cont(ctx, rising),
        view => Ok(view),
    }
}

/// All of `a`, with `b` repeated over the slice.
pub fn set_slice(
    ctx: &Context,
    a: TensorRef,
    ranges: &[Range],
    b: TensorRef,
    placement: Placement,
) -> Result<TensorRef> {
    let selection = Selection::new(a, ranges)?;
    let shape = selection.shape();
    ensure!(b.layout().repeats_to(shape), "{b} cannot be repeated to the slice {shape:?} of {a}");
    ensure!(
        placement == Placement::New || !a.layout().may_overlap_itself(),
        "the elements of {a} may share memory, so they cannot be assigned in place"
    );
    selection.assign(ctx, a, b, placement)
}

/// One row: a view where the strides allow one, else a copy.
pub fn flatten(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    reshape(ctx, a, [a.elements(), 1, 1, 1])
}

/// `a`, of any type, in reverse order along `dim`. The result may have any strides.
pub(super) fn flip(ctx: &Context, a: TensorRef, dim: usize) -> Result<TensorRef> {
    let len = a.shape()[dim];
    if len == 1 || a.is_empty() {
        return Ok(a);
    }
    if generate::check_countable(len).is_err() {
        let a = legal::contiguous(ctx, a)?;
        let [back, front] = [len / 2..len, 0..len / 2].map(|half| flip(ctx, narrowed(ctx, a, dim, half)?, dim));
        return repeat::concat(ctx, back?, front?, dim as i32);
    }
    let falling = cast(ctx, Formula(ctx).affine(generate::numbers(ctx, len)?, -1.0, (len - 1) as f32)?, Type::I32)?;
    let converted = |a: TensorRef, dtype| if a.dtype() == dtype { Ok(a) } else { cast(ctx, a, dtype) };
    along(ctx, a, dim, |rows| {
        if a.dtype().is_float() {
            return converted(index::get_rows(ctx, rows, falling)?, a.dtype());
        }
        // Plugins keep only I32 as it is, so the bytes of any other type travel as integers.
        let bytes = a.dtype().row_bytes(rows.shape()[0]);
        let word = [Type::I8, Type::I16, Type::I32][bytes.trailing_zeros().min(2) as usize];
        let words = strided(ctx, rows, Layout::packed(word, [bytes / word.block_bytes(), len, 1, 1]), 0)?;
        let moved = converted(index::get_rows(ctx, converted(words, Type::I32)?, falling)?, word)?;
        strided(ctx, moved, Layout::packed(a.dtype(), rows.shape()), 0)
    })
}

/// The gradient of the view that ends an assignment.
pub(super) fn assignment_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (part, whole) = (node.operand(0)?.layout(), node.layout());
    if part.is_empty() {
        return step.source(1, |_| Ok(grad));
    }
    let lowest = whole.index_at(node.params::<usize>().wrapping_neg());
    let lowest = lowest.ok_or_else(|| error!("its first source, {part}, is not a slice of it"))?;
    let selection = Selection(from_fn(|dim| Run {
        lowest: lowest[dim],
        step: part.strides[dim].checked_div(whole.strides[dim]).unwrap_or(1),
        len: part.shape[dim],
        backwards: false,
    }));
    step.source(0, |_| Ok(selection.view(ctx, grad)?.0))?;
    step.source(1, |_| selection.assign(ctx, grad, generate::numbers(ctx, 1)?, Placement::New))
}
