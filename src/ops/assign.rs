//! Writing into a strided part of a tensor.

use super::formula::Formula;
use super::view::strided;
use super::{Backward, Node, OpDef, Placement, legal, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, View, ViewMut};
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const ACC: OpDef = OpDef::new(c"ACC", c"view(x,nb,offset)+=y->x").run(run_acc).grad(acc_grad);
pub const SET: OpDef = OpDef::new(c"SET", c"y-\\>view(x)").run(run_set).supports(supports_set).grad(set_grad);

/// Offsets from here up do not go into a node.
const OFFSET_LIMIT: usize = 1 << 30;

/// Part of a contiguous tensor.
#[derive(Clone, Copy)]
struct Window {
    layout: Layout,
    offset: usize,
}

impl Window {
    /// Strides and offset count bytes of a contiguous `a`, unless the strides are those of a view `a` itself.
    fn new(a: TensorRef, b: TensorRef, strides: &[usize], mut offset: usize) -> Result<Self> {
        let (own, packed) = (a.layout(), Layout::packed(a.dtype(), a.shape()));
        let mut layout = Layout { shape: b.shape(), ..packed };
        if !own.is_contiguous() && !strides.is_empty() && own.strides[1..].starts_with(strides) && !b.is_empty() {
            let inside =
                |start: &Shape| (0..4).all(|dim| start[dim] + layout.block_shape()[dim] <= own.block_shape()[dim]);
            let start = own.index_at(offset).filter(inside);
            offset =
                packed.offset_of(start.ok_or_else(|| error!(OutOfRange: "{b} at offset {offset} is not inside {a}"))?);
        } else {
            layout.strides[1..=strides.len()].copy_from_slice(strides);
        }
        ensure!(b.elements() <= a.elements(), "{b} has more elements than {a}");
        ensure!(layout.has_whole_blocks(), "the rows of {b} are not whole blocks of {a}");
        ensure!(
            b.is_empty() || offset.saturating_add(layout.span()) <= packed.span(),
            OutOfRange: "{b} with strides {:?} at offset {offset} reaches outside the {} bytes of {a}",
            &layout.strides[1..], packed.span()
        );
        let size = a.dtype().block_bytes();
        ensure!(
            offset.is_multiple_of(size)
                && (1..4).all(|dim| layout.shape[dim] <= 1 || layout.strides[dim].is_multiple_of(size)),
            "the strides {:?} and offset {offset} must be multiples of {size} bytes, the element size of {a}",
            &layout.strides[1..]
        );
        Ok(Self { layout, offset })
    }

    fn of(node: TensorRef) -> Result<Self> {
        let [s1, s2, s3, offset] = node.params::<[u32; 4]>().map(|word| word as usize);
        let (dtype, shape) = (node.dtype(), node.operand(1)?.shape());
        Ok(Self { layout: Layout { dtype, shape, strides: [dtype.block_bytes(), s1, s2, s3] }, offset })
    }

    /// The same elements of a tensor of another type.
    fn retyped(self, dtype: Type) -> Self {
        let scaled = |bytes: usize| match self.layout.dtype.block_bytes() {
            size if size == dtype.block_bytes() => bytes,
            size => (bytes / size).wrapping_mul(dtype.block_bytes()),
        };
        Self {
            layout: Layout { dtype, shape: self.layout.shape, strides: self.layout.strides.map(scaled) },
            offset: scaled(self.offset),
        }
    }

    fn fits_a_node(&self) -> bool {
        let Layout { shape, strides, .. } = self.layout;
        self.offset < OFFSET_LIMIT && (1..4).all(|dim| shape[dim] <= 1 || strides[dim] <= i32::MAX as usize)
    }
}

/// `a` with `b` added to the part that starts at byte `offset`. `strides` are those of dimensions 1 and up; where they
/// end, those of `a` follow.
pub fn acc(
    ctx: &Context,
    a: TensorRef,
    b: TensorRef,
    strides: &[usize],
    offset: usize,
    placement: Placement,
) -> Result<TensorRef> {
    let window = Window::new(legal::float(a)?, b, strides, offset)?.retyped(Type::F32);
    let b = legal::dtype(ctx, b, &[Type::F32])?;
    let stand_in = legal::contiguous(ctx, legal::dtype(ctx, a, &[Type::F32])?)?;
    legal::on_behalf_of(ctx, a, stand_in, placement, |a, placement| write(ctx, Op::Acc, a, b, window, placement))
}

/// [`acc`] that replaces the part, in any type.
pub fn set(
    ctx: &Context,
    a: TensorRef,
    b: TensorRef,
    strides: &[usize],
    offset: usize,
    placement: Placement,
) -> Result<TensorRef> {
    let window = Window::new(a, b, strides, offset)?;
    let stand_in = legal::contiguous(ctx, a)?;
    legal::on_behalf_of(ctx, a, stand_in, placement, |a, placement| write(ctx, Op::Set, a, b, window, placement))
}

fn write(ctx: &Context, op: Op, a: TensorRef, b: TensorRef, window: Window, placement: Placement) -> Result<TensorRef> {
    ensure!(window.fits_a_node(), Unsupported: "the offset in {a} must be below 1 GiB, and the strides below 2 GiB");
    let [_, s1, s2, s3] = window.layout.strides;
    let params = [s1, s2, s3, window.offset, usize::from(placement == Placement::InPlace)].map(|word| word as u32);
    Ok(node_like(ctx, op, a, placement, [a, b])?.with_params(params))
}

fn supports_set(node: TensorRef) -> bool {
    let converts = |from: Type| from.decoder().is_some() && node.dtype().encoder().is_some();
    node.sources().all(|source| source.dtype() == node.dtype() || converts(source.dtype()))
}

fn run_acc(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    run(node, dst, exec, |b, part| {
        exec.update_elements(part, [b.into()], 1, |[b], sum| {
            vectorized!(sum.iter_mut().zip(b).for_each(|(sum, b)| *sum += b))
        })
    })
}

fn run_set(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    run(node, dst, exec, |b, part| exec.copy(b, part))
}

fn run(node: &Node, mut dst: ViewMut, exec: &Exec, apply: impl Fn(View, ViewMut) -> Result<()>) -> Result<()> {
    let (Window { layout, offset }, b) = (Window::of(node.tensor())?, exec.input(node.src(1)?)?);
    ensure!(layout.has_whole_blocks(), "the rows of {layout} are not whole blocks");
    dst.raw().window(layout, offset)?;
    exec.copy(node.src(0)?, dst.by_ref())?;
    let mut part = dst.window(layout, offset)?;
    if !layout.may_overlap_itself() {
        return apply(b.view(), part);
    }
    // Rows that may share elements take their turns.
    part.raw().rows(0..layout.rows()).try_for_each(|row| apply(b.view().only_row(row), part.by_ref().only_row(row)))
}

fn acc_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let Window { layout, offset } = Window::of(node)?.retyped(Type::F32);
    step.source(0, |_| Ok(grad))?;
    step.source(1, |_| strided(ctx, legal::contiguous(ctx, grad)?, layout, offset))
}

fn set_grad(step: &mut Backward) -> Result<()> {
    let (ctx, node, grad) = (step.ctx, step.node, legal::contiguous(step.ctx, step.grad)?);
    let window @ Window { layout, offset } = Window::of(node)?.retyped(Type::F32);
    step.source(0, |_| write(ctx, Op::Set, grad, Formula(ctx).zeros_like(node.operand(1)?)?, window, Placement::New))?;
    step.source(1, |b| {
        ensure!(!layout.may_overlap_itself(), Unsupported: "the rows of {b} may overwrite one another");
        strided(ctx, grad, layout, offset)
    })
}
