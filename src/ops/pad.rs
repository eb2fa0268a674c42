//! Padding and rolling.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::composed::narrowed;
use super::formula::{Formula, along};
use super::sliding::word;
use super::{Backward, Node, OpDef, Placement, generate, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Scratch, Strided, View, ViewMut};
use crate::simd::bytes;
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const PAD: OpDef = OpDef::new(c"PAD", c"pad(x)").run(run_pad).supports(keeps_type).grad(pad_grad);
pub const PAD_REFLECT_1D: OpDef = OpDef::new(c"PAD_REFLECT_1D", c"pad_reflect_1d(x)")
    .run(run_reflect)
    .supports(keeps_type)
    .row_local()
    .grad(reflect_grad);
pub const ROLL: OpDef = OpDef::new(c"ROLL", c"roll(x)").run(run_roll).supports(keeps_type).grad(roll_grad);

/// The elements to add before and after each dimension. A negative number crops.
pub type Margins = [[i32; 2]; 4];

/// What the margins hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    Zeros,
    /// The tensor repeats in every direction.
    Circular,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    margins: Margins,
    circular: i32,
}

pub fn pad(ctx: &Context, a: TensorRef, margins: Margins, border: Border) -> Result<TensorRef> {
    let mut shape = a.shape();
    for (dim, (len, [before, after])) in shape.iter_mut().zip(margins).enumerate() {
        let padded = len.checked_add_signed(before as isize + after as isize);
        *len = padded
            .ok_or_else(|| error!("paddings of {before} and {after} crop more than dimension {dim} of {a} has"))?;
    }
    check_whole_blocks(a.layout(), margins[0][0])?;
    ensure!(border == Border::Zeros || !a.is_empty() || shape.contains(&0), "{a} has no elements to repeat");
    let params = Params { margins, circular: (border == Border::Circular).into() };
    Ok(node(ctx, Op::Pad, a.dtype(), shape, [a])?.with_params(params))
}

/// Zeros of `shape`, in which `a` lies from index `start` on.
pub(super) fn zero_extended(ctx: &Context, a: TensorRef, start: Shape, shape: Shape) -> Result<TensorRef> {
    let mut margins = Margins::default();
    for dim in 0..4 {
        margins[dim] = [word(start[dim])?, word(shape[dim] - start[dim] - a.shape()[dim])?];
    }
    if a.shape() == shape { Ok(a) } else { pad(ctx, legal::contiguous(ctx, a)?, margins, Border::Zeros) }
}

pub fn pad_reflect_1d(ctx: &Context, a: TensorRef, before: i32, after: i32) -> Result<TensorRef> {
    let mut shape = a.shape();
    shape[0] = reflected_len(a.layout(), [before, after])?;
    let reflect =
        |a: TensorRef, _| Ok(node(ctx, Op::PadReflect1d, a.dtype(), shape, [a])?.with_params([before, after]));
    // Integers would lose bits on their way through F32.
    let stand_in = if a.dtype().is_float() { legal::dtype(ctx, a, &[Type::F32])? } else { a };
    legal::on_behalf_of(ctx, a, legal::contiguous(ctx, stand_in)?, Placement::New, reflect)
}

pub fn roll(ctx: &Context, a: TensorRef, mut shifts: [i32; 4]) -> Result<TensorRef> {
    check_whole_blocks(a.layout(), shifts[0])?;
    // Plugins wrap around only once.
    for (shift, len) in shifts.iter_mut().zip(a.shape()) {
        *shift = (i64::from(*shift) % len.max(1) as i64) as i32;
    }
    let a = legal::layout(ctx, a, |layout| layout.strides[0] == layout.dtype.block_bytes())?;
    Ok(node_like(ctx, Op::Roll, a, Placement::New, [a])?.with_params(shifts))
}

fn check_whole_blocks(a: Layout, shift: i32) -> Result<()> {
    let block = a.dtype.block_len();
    ensure!(
        (shift.unsigned_abs() as usize).is_multiple_of(block),
        "the rows of {a} move in blocks of {block}, not by {shift}"
    );
    Ok(())
}

fn reflected_len(a: Layout, [before, after]: [i32; 2]) -> Result<usize> {
    ensure!(!a.dtype.is_quantized(), Unsupported: "the blocks of {a} cannot be reflected; cast it to f32");
    ensure!(
        before.min(after) >= 0 && (before.max(after) as usize) < a.shape[0],
        "paddings of {before} and {after} must be at least 0 and shorter than the rows of {a}"
    );
    Ok(a.shape[0] + before as usize + after as usize)
}

/// Elements that keep their type are only moved, so any type will do.
pub(super) fn keeps_type(node: TensorRef) -> bool {
    node.src(0).is_some_and(|a| a.dtype() == node.dtype() || (a.dtype().is_float() && node.dtype().is_float()))
}

/// Fills `target` with zero bytes, which every type reads as zeros.
pub(super) fn clear(exec: &Exec, target: ViewMut) -> Result<()> {
    let Layout { dtype, shape, .. } = *target.layout();
    if target.layout().is_empty() {
        return Ok(());
    }
    let zeros = Scratch::filled(0u8, dtype.row_bytes(shape[0]))?;
    let layout = Layout { dtype, shape, strides: [dtype.block_bytes(), 0, 0, 0] };
    exec.copy(View::over_bytes(&zeros, layout), target)
}

/// The `part` of `target` along `dim`, and as much of `source` from `start` on.
fn pair<S, T>(
    source: Strided<S>,
    target: Strided<T>,
    dim: usize,
    start: usize,
    part: Range<usize>,
) -> (Strided<S>, Strided<T>) {
    (source.narrowed(dim, start..start + part.len()), target.narrowed(dim, part))
}

/// Element `i` of `target` is element `i - shift` of `source`, or zero where there is none.
fn place(exec: &Exec, mut source: View, mut target: ViewMut, shifts: [i32; 4]) -> Result<()> {
    for dim in (0..4).rev() {
        let (shift, len) = (shifts[dim] as isize, target.shape()[dim]);
        let [start, end] = [shift, shift + source.shape()[dim] as isize].map(|at| at.clamp(0, len as isize) as usize);
        clear(exec, target.by_ref().narrowed(dim, 0..start))?;
        clear(exec, target.by_ref().narrowed(dim, end..len))?;
        if start == end {
            return Ok(());
        }
        (source, target) = pair(source, target, dim, (start as isize - shift) as usize, start..end);
    }
    exec.copy(source, target)
}

/// Element `i` of `target` is element `i - shift` of the endlessly repeated `source`, along the first `dims` dimensions.
fn wrap(exec: &Exec, source: View, mut target: ViewMut, shifts: [i32; 4], dims: usize) -> Result<()> {
    let Some(dim) = dims.checked_sub(1) else { return exec.copy(source, target) };
    let (period, len) = (source.shape()[dim], target.shape()[dim]);
    ensure!(period > 0, "{} has no elements to repeat", source.layout());
    let start = (-(shifts[dim] as isize)).rem_euclid(period as isize) as usize;
    // Up to a part, a whole and a part come from the source. Beyond that, what is filled doubles.
    let head = (period - start).min(len);
    if dim == 0 && head < len && len <= head + period {
        let [end, beginning] = [start..period, 0..len - head].map(|part| source.narrowed(0, part).into());
        return exec.join(end, beginning, 0, target);
    }
    let mut filled = 0;
    for (start, end) in [(start, head), (0, len.min(head + period)), (0, len.min(head + 2 * period))] {
        if filled < end {
            let (source, target) = pair(source, target.by_ref(), dim, start, filled..end);
            wrap(exec, source, target, shifts, dim)?;
            filled = end;
        }
    }
    while filled < len {
        let end = len.min(2 * filled - head);
        let (earlier, target) = target.by_ref().in_place();
        let (source, target) = pair(earlier, target, dim, head, filled..end);
        exec.copy(source, target)?;
        filled = end;
    }
    Ok(())
}

fn run_pad(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (Params { margins, circular }, input) = (node.params(), exec.input(node.src(0)?)?);
    let shifts = margins.map(|[before, _]| before);
    check_whole_blocks(*input.view().layout(), shifts[0])?;
    if circular == 0 { place(exec, input.view(), dst, shifts) } else { wrap(exec, input.view(), dst, shifts, 4) }
}

fn run_roll(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (shifts, input): ([i32; 4], _) = (node.params(), exec.input(node.src(0)?)?);
    check_whole_blocks(*input.view().layout(), shifts[0])?;
    wrap(exec, input.view(), dst, shifts, 4)
}

fn run_reflect(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (margins, input, mut output): ([i32; 2], _, _) = (node.params(), node.src(0)?, dst);
    let (len, before) = (input.shape()[0], margins[0] as usize);
    let expected = reflected_len(*input.layout(), margins)?;
    ensure!(output.shape()[0] == expected, "the rows of the result must have {expected} elements");
    if input.dtype().is_float() {
        return exec.map_rows(output, [input], 1, |_, [row], padded| {
            let (head, rest) = padded.split_at_mut(before);
            let (middle, tail) = rest.split_at_mut(len);
            vectorized!(bytes::copy(row, middle));
            head.iter_mut().rev().zip(&row[1..]).for_each(|(y, x)| *y = *x);
            tail.iter_mut().zip(row[..len - 1].iter().rev()).for_each(|(y, x)| *y = *x);
            Ok(())
        });
    }
    let input = exec.input(input)?;
    let mirrored = (0..before).map(|at| (before - at, at..at + 1));
    let mirrored = mirrored.chain((before + len..expected).map(|at| (2 * (len - 1) + before - at, at..at + 1)));
    mirrored.chain([(0, before..before + len)]).try_for_each(|(start, part)| {
        let (source, target) = pair(input.view(), output.by_ref(), 0, start, part);
        exec.copy(source, target)
    })
}

fn pad_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (Params { margins, circular }, padded) = (node.params(), node.shape());
    step.source(0, |a| {
        let (shape, shifts) = (a.shape(), margins.map(|[before, _]| before as isize));
        if circular != 0 {
            // Zeros complete the first and the last period.
            let start: Shape = std::array::from_fn(|dim| (-shifts[dim]).rem_euclid(shape[dim] as isize) as usize);
            let periods = std::array::from_fn(|dim| (start[dim] + padded[dim]).next_multiple_of(shape[dim]));
            return Formula(ctx).summed_to(zero_extended(ctx, grad, start, periods)?, shape);
        }
        let (mut kept, mut start) = (grad, [0; 4]);
        for dim in 0..4 {
            let [from, to] = [0, shape[dim]].map(|at| at.saturating_add_signed(shifts[dim]).min(padded[dim]));
            if from == to {
                return Formula(ctx).zeros_like(a);
            }
            (kept, start[dim]) = (narrowed(ctx, kept, dim, from..to)?, from.saturating_add_signed(-shifts[dim]));
        }
        zero_extended(ctx, kept, start, shape)
    })
}

fn reflect_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let [before, after] = node.params();
    step.source(0, |a| {
        let origins = pad_reflect_1d(ctx, generate::numbers(ctx, a.shape()[0])?, before, after)?;
        along(ctx, grad, 0, |rows| Formula(ctx).scattered(rows, origins, a.shape()[0]))
    })
}

fn roll_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |_| roll(ctx, grad, node.params::<[i32; 4]>().map(i32::saturating_neg)))
}
