//! The gradient of a view with any strides: each of its elements is added to the element that it lies on.

use std::array::from_fn;

use super::{permute, reshape, strided};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::composed::{narrowed, plain};
use crate::ops::formula::{Formula, shaped};
use crate::ops::pad::{Border, pad};
use crate::ops::sliding::word;
use crate::ops::{Backward, Placement, assign, generate, slice};
use crate::tensor::{Context, Layout, Op, TensorRef};

const FLOAT: usize = size_of::<f32>();

pub fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    if node.src(1).is_some() {
        return slice::assignment_grad(step);
    }
    // A view may reach past its source, into what that is a view of.
    let only_views = |tensor: &TensorRef| tensor.op() != Op::None && tensor.op().is_empty() && tensor.src(1).is_none();
    let mut ancestors = std::iter::successors(node.src(0), |view| view.src(0).filter(|_| only_views(view)));
    let Some((whole, place)) = ancestors.find_map(|whole| Some((whole, Place::of(node, whole)?))) else {
        bail!(Unsupported: "it is not made of elements of {}", node.operand(0)?);
    };
    step.found.push((whole, place.spread(ctx, grad, || Formula(ctx).zeros_like(whole))?));
    Ok(())
}

/// Whether each element of `view` is known to be one of `whole`, which lies in the same memory.
pub fn lies_within(view: TensorRef, whole: TensorRef) -> bool {
    Place::of(view, whole).is_some()
}

/// The gradient of all the memory that an F32 view with the layout `part` spans, as a vector.
pub fn spread_over_span(ctx: &Context, grad: TensorRef, part: Layout) -> Result<TensorRef> {
    let whole = Layout::packed(Type::F32, [part.span() / FLOAT, 1, 1, 1]);
    if part.is_contiguous() {
        return shaped(ctx, plain(ctx, grad)?, whole.shape);
    }
    Place { whole, part, offset: 0 }.spread(ctx, grad, || generate::zeros(ctx, Type::F32, whole.shape))
}

/// A view and the tensor that holds it, as they would lie if that were F32 without gaps.
struct Place {
    whole: Layout,
    part: Layout,
    offset: usize,
}

impl Place {
    fn of(view: TensorRef, whole: TensorRef) -> Option<Self> {
        let (part, all) = (view.layout(), whole.layout());
        if part.dtype != all.dtype || all.is_empty() || !all.is_nested() {
            return None;
        }
        let order = memory_order(all);
        let mut runs = all.reordered(order);
        let gapless = Layout::packed(Type::F32, runs.shape).reordered(inverse(order));
        for dim in (1..4).rev() {
            if runs.strides[dim] == runs.strides[dim - 1] * runs.shape[dim - 1] {
                runs.shape[dim - 1] *= std::mem::replace(&mut runs.shape[dim], 1);
            }
        }

        // Each step of the view must move by whole indices of the runs, and never past the end of one.
        let packed = Layout::packed(Type::F32, runs.shape);
        let first =
            runs.index_at(view.view_offset().checked_sub(whole.view_src().map_or(0, |_| whole.view_offset()))?)?;
        let (mut last, mut strides) = (first, [packed.span(); 4]);
        for dim in (0..4).filter(|&dim| part.shape[dim] > 1) {
            let step = runs.index_at(part.strides[dim])?;
            last = from_fn(|run| last[run] + step[run] * (part.shape[dim] - 1));
            strides[dim] = packed.offset_of(step);
        }
        let part = Layout { dtype: Type::F32, shape: part.shape, strides };
        (0..4).all(|run| last[run] < runs.shape[run]).then(|| Self {
            whole: gapless,
            part,
            offset: packed.offset_of(first),
        })
    }

    /// `zeros` makes contiguous ones in the shape of the whole.
    fn spread(&self, ctx: &Context, grad: TensorRef, zeros: impl FnOnce() -> Result<TensorRef>) -> Result<TensorRef> {
        let (f, whole, mut part) = (Formula(ctx), self.whole, self.part);
        part.shape = from_fn(|dim| if part.strides[dim] == 0 { 1 } else { part.shape[dim] });
        // Plugins find an element's index by dividing its offset by each stride, also of a dimension of length 1.
        part.strides = from_fn(|dim| if part.shape[dim] == 1 { self.whole.span() } else { part.strides[dim] });
        let (mut grad, order) = (f.summed_to(grad, part.shape)?, memory_order(part));
        if part.may_overlap_itself() && generate::check_countable(whole.elements()).is_ok() {
            return self.scatter(f, grad, part);
        }
        if !order.is_sorted() {
            (grad, part) = (permute(ctx, grad, inverse(order).map(|axis| axis as i32))?, part.reordered(order));
        }
        let grad = plain(ctx, spaced_out(ctx, grad, part.strides[0] / FLOAT)?)?;

        let add_to = |zeros| assign::acc(ctx, zeros, grad, &part.strides[1..], self.offset, Placement::InPlace);
        if self.whole.is_contiguous() && grad.elements() <= whole.elements() {
            return add_to(zeros()?);
        }
        // The op wants room for every term, even if they overlap.
        let room = generate::zeros(ctx, Type::F32, [grad.elements().max(whole.elements()), 1, 1, 1])?;
        strided(ctx, add_to(room)?, self.whole, 0)
    }

    /// For a view whose elements overlap, such as the frames of a signal. A GPU's `ACC` would add only one term to each.
    fn scatter(&self, f: Formula, grad: TensorRef, part: Layout) -> Result<TensorRef> {
        let mut positions =
            f.affine(generate::zeros(f.0, Type::F32, part.shape)?, 1.0, (self.offset / FLOAT) as f32)?;
        for dim in (0..4).filter(|&dim| part.shape[dim] > 1) {
            let steps = f.scale(f.numbers_along(dim, part.shape[dim])?, (part.strides[dim] / FLOAT) as f32)?;
            positions = f.add(positions, steps)?;
        }
        let terms = reshape(f.0, plain(f.0, grad)?, [1, part.elements(), 1, 1])?;
        strided(f.0, f.scattered(terms, positions, self.whole.elements())?, self.whole, 0)
    }
}

/// The dimensions from the fastest in memory to the slowest, and then those of length 1.
fn memory_order(layout: Layout) -> [usize; 4] {
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&dim| if layout.shape[dim] == 1 { usize::MAX } else { layout.strides[dim] });
    order
}

fn inverse(order: [usize; 4]) -> [usize; 4] {
    let mut inverse = [0, 1, 2, 3];
    inverse.sort_by_key(|&dim| order[dim]);
    inverse
}

/// Puts zeros between the elements of each row, until they are `step` apart: accumulating takes no step along rows.
fn spaced_out(ctx: &Context, a: TensorRef, step: usize) -> Result<TensorRef> {
    let [len, n1, n2, n3] = a.shape();
    if len == 1 || step == 1 {
        return Ok(a);
    }
    let singles = reshape(ctx, plain(ctx, a)?, [1, a.elements(), 1, 1])?;
    let padded = pad(ctx, singles, [[0, word(step - 1)?], [0; 2], [0; 2], [0; 2]], Border::Zeros)?;
    narrowed(ctx, reshape(ctx, padded, [len * step, n1, n2, n3])?, 0, 0..(len - 1) * step + 1)
}
