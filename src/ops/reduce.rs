//! Sums, means and counts. Sums are taken in `f64`.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::formula::Formula;
use super::slice::flip;
use super::view::reshape;
use super::{Backward, Node, OpDef, Placement, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Element, Exec, RowReader, Scratch, Source, View, ViewMut};
use crate::simd::reduce::{max, wide_sum};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const SUM: OpDef = OpDef::new(c"SUM", c"Σx").run(run_sum).grad(sum_grad);
pub const SUM_ROWS: OpDef = OpDef::new(c"SUM_ROWS", c"Σx_k").run(run_sum_rows).row_local().grad(sum_grad);
pub const CUMSUM: OpDef = OpDef::new(c"CUMSUM", c"cumsum(x)").run(run_cumsum).row_local().grad(cumsum_grad);
pub const MEAN: OpDef = OpDef::new(c"MEAN", c"Σx/n").run(run_mean).row_local().grad(mean_grad);
pub const ARGMAX: OpDef = OpDef::new(c"ARGMAX", c"argmax(x)").run(run_argmax).constant_in(0);
pub const COUNT_EQUAL: OpDef =
    OpDef::new(c"COUNT_EQUAL", c"count_equal(x)").run(run_count_equal).constant_in(0).constant_in(1);

const SCALAR: Shape = [1; 4];
/// About this many elements go into each partial sum of a whole tensor, whatever the number of threads.
const PARTIAL: usize = 8192;

pub fn sum(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::Sum, legal::float(a)?.dtype(), SCALAR, [a])
}

pub fn sum_rows(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::SumRows, legal::float(a)?.dtype(), one_per_row(a.shape()), [a])
}

pub fn mean(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::Mean, Type::F32, one_per_row(legal::real(a)?.shape()), [a])
}

pub fn cumsum(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    legal::on_behalf_of(ctx, a, legal::dtype(ctx, a, &[Type::F32])?, Placement::New, |a, placement| {
        node_like(ctx, Op::Cumsum, a, placement, [a])
    })
}

/// The position of each row's largest element. The result has the dimensions of `a` from 1 up.
pub fn argmax(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    let [len, n1, n2, n3] = legal::real(a)?.shape();
    ensure!(i32::try_from(len).is_ok(), "the rows of {a} are too long for i32 positions");
    if [n2, n3] == [1, 1] {
        return node(ctx, Op::Argmax, Type::I32, [n1, 1, 1, 1], [a]);
    }
    reshape(ctx, argmax(ctx, reshape(ctx, a, [len, a.layout().rows(), 1, 1])?)?, [n1, n2, n3, 1])
}

pub fn count_equal(ctx: &Context, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    check_comparable(a, b)?;
    node(ctx, Op::CountEqual, Type::I64, SCALAR, [a, b])
}

fn check_comparable(a: TensorRef, b: TensorRef) -> Result<()> {
    let both = |is: fn(Type) -> bool| is(a.dtype()) && is(b.dtype());
    ensure!(both(|dtype| dtype == Type::I32) || both(Type::is_float), "{a} and {b} must both be i32, or both floats");
    legal::same_shape(a, b)
}

fn one_per_row([_, n1, n2, n3]: Shape) -> Shape {
    [1, n1, n2, n3]
}

fn shaped(dst: ViewMut, shape: Shape) -> Result<ViewMut> {
    ensure!(dst.shape() == shape, "the result must have the shape {shape:?}");
    Ok(dst)
}

fn total(x: &[f32]) -> f64 {
    vectorized!(wide_sum(x, |x| x))
}

/// The same elements in the order of their addresses, as one row if they have no gaps.
fn in_memory_order(view: View) -> View {
    let mut order = [0, 1, 2, 3];
    if !view.dtype().is_quantized() {
        order.sort_by_key(|&dim| (view.shape()[dim] == 1, view.layout().strides[dim]));
    }
    let view = view.reordered(order);
    view.reshaped([view.layout().elements(), 1, 1, 1]).unwrap_or(view)
}

fn sum_of_all(exec: &Exec, source: View) -> Result<f64> {
    if source.layout().is_empty() {
        return Ok(0.0);
    }
    // A partial sum covers several short rows, or one piece of a long row.
    let source = in_memory_order(source);
    let (len, rows) = (source.shape()[0], source.layout().rows());
    let (pieces, band) = (len.div_ceil(PARTIAL), (PARTIAL / len).max(1));
    let mut partials = Scratch::filled(0.0, rows.div_ceil(band) * pieces)?;
    exec.workers.for_chunks(&mut partials, 1, PARTIAL, |first, partials| {
        let mut reader = RowReader::new(source);
        for (number, partial) in (first..).zip(partials) {
            let (first_row, start) = (number / pieces * band, number % pieces * PARTIAL);
            for row in source.rows(first_row..rows.min(first_row + band)) {
                *partial += total(reader.part(row, start..len.min(start + PARTIAL))?);
            }
        }
        Ok(())
    })?;
    Ok(partials.iter().sum())
}

fn run_sum(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let sum = sum_of_all(exec, exec.input(node.src(0)?)?.view())?;
    shaped(dst, SCALAR)?.write([0; 3], 0, &[sum as f32])
}

fn sum_each_row(dst: ViewMut, exec: &Exec, source: Source, divisor: f64) -> Result<()> {
    exec.map_rows(shaped(dst, one_per_row(source.shape()))?, [source], 1, |_, [x], y| {
        y[0] = (total(x) / divisor) as f32;
        Ok(())
    })
}

fn run_sum_rows(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    sum_each_row(dst, exec, node.src(0)?, 1.0)
}

fn run_mean(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let source = node.src(0)?;
    sum_each_row(dst, exec, source, source.shape()[0] as f64)
}

fn run_cumsum(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.map_rows(dst, [node.matching_src(0)?], 8, |_, [x], y| {
        let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<4>(), y.as_chunks_mut::<4>());
        let mut carried = 0.0;
        // Only one addition in four waits for the one before it.
        for (x, y) in x.iter().zip(y) {
            let [a, b, c, d] = x.map(f64::from);
            let sums = [a, a + b, a + b + c, a + b + (c + d)].map(|sum| carried + sum);
            (*y, carried) = (sums.map(|sum| sum as f32), sums[3]);
        }
        for (&x, y) in x_rest.iter().zip(y_rest) {
            carried += f64::from(x);
            *y = carried as f32;
        }
        Ok(())
    })
}

/// The last of equal maxima, skipping NaN; 0 if there is no number.
fn position_of_max(x: &[f32]) -> usize {
    const BLOCK: usize = 64;
    vectorized! {
        let peak = max(x, |x| x);
        let block = x.chunks(BLOCK).rposition(|block| block.iter().fold(false, |found, &x| found | (x == peak)));
        let end = block.map_or(0, |block| x.len().min((block + 1) * BLOCK));
        x[..end].iter().rposition(|&x| x == peak).unwrap_or(0)
    }
}

fn run_argmax(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let input = exec.input(node.src(0)?)?;
    let source = input.view();
    exec.write::<i32>(shaped(dst, [source.layout().rows(), 1, 1, 1])?, |positions| {
        exec.workers.for_chunks(positions, 1, source.shape()[0] + 32, |first, positions| {
            let mut reader = RowReader::new(source);
            for (row, position) in source.rows(first..first + positions.len()).zip(positions) {
                *position = position_of_max(reader.row(row)?) as i32;
            }
            Ok(())
        })
    })
}

fn count_matches<T: Element + PartialEq>(node: &Node, exec: &Exec) -> Result<usize> {
    let (a, b) = (exec.read::<T>(node.src(0)?)?, exec.read::<T>(node.src(1)?)?);
    let (a, b, count) = (&*a, &*b, AtomicUsize::new(0));
    exec.workers.for_ranges(a.len(), 1, |range| {
        let pairs = a[range.clone()].iter().zip(&b[range]);
        count.fetch_add(vectorized!(pairs.filter(|(a, b)| a == b).count()), Ordering::Relaxed);
        Ok(())
    })?;
    Ok(count.into_inner())
}

fn run_count_equal(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (a, b) = (node.tensor().operand(0)?, node.tensor().operand(1)?);
    check_comparable(a, b)?;
    let count =
        if a.dtype() == Type::I32 { count_matches::<i32>(node, exec) } else { count_matches::<f32>(node, exec) }?;
    exec.write::<i64>(shaped(dst, SCALAR)?, |output| {
        output[0] = count as i64;
        Ok(())
    })
}

fn sum_grad(step: &mut Backward) -> Result<()> {
    let (f, grad) = (Formula(step.ctx), step.grad);
    step.source(0, |a| f.repeated_to(grad, a.shape()))
}

fn mean_grad(step: &mut Backward) -> Result<()> {
    let (f, grad) = (Formula(step.ctx), step.grad);
    step.source(0, |a| f.repeated_to(f.scale(grad, (a.shape()[0] as f32).recip())?, a.shape()))
}

fn cumsum_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |_| flip(ctx, cumsum(ctx, legal::contiguous(ctx, flip(ctx, grad, 0)?)?)?, 0))
}
