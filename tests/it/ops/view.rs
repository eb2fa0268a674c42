use std::array::from_fn;

use ggml::graph::GraphRef;
use ggml::ops::{Placement, reduce, unary, view};
use ggml::tensor::{Context, Layout, Number, TensorFlag};

use super::harness::*;

cases![reshape, permute, transpose, stepped_part, sliding_windows];

fn reshape(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let [n0, n1, n2, n3] = a.shape();
    let part = d.divisor(a.shape())[0];
    let shape =
        d.pick(&[[n0 * n1, n2, n3, 1], [n0, n1 * n2 * n3, 1, 1], [part, n0 / part, n1, n2 * n3], [n1, n0, n3, n2]]);
    d.expect_within(0.0, view::reshape(d.ctx, a, shape)?, move |v| Array::new(shape, v[a].data.clone()))
}

fn permute(d: &Draw) -> Result<Check> {
    let (a, axes) = (d.typed(d.any_type(), d.shape()), d.permutation(4));
    let shape = (0..4).fold([0; 4], |shape, dim| with(shape, axes[dim], a.shape()[dim]));
    let node = view::permute(d.ctx, a, from_fn(|dim| axes[dim] as i32))?;
    d.expect_within(0.0, node, move |v| Array::from_fn(shape, |i| v[a][from_fn(|dim| i[axes[dim]])]))
}

fn transpose(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let swap = |[i0, i1, i2, i3]: Shape| [i1, i0, i2, i3];
    d.expect_within(0.0, view::transpose(d.ctx, a)?, move |v| Array::from_fn(swap(a.shape()), |i| v[a][swap(i)]))
}

fn stepped_part(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let (start, steps) = (a.shape().map(|len| d.int(..=len / 2)), [(); 4].map(|()| d.pick(&[1, 1, 2, 3])));
    let shape = from_fn(|dim| d.int(1..=(a.shape()[dim] - start[dim]).div_ceil(steps[dim])));
    let layout = Layout { dtype: a.dtype(), shape, strides: from_fn(|dim| a.strides()[dim] * steps[dim]) };
    let node = view::strided(d.ctx, a, layout, a.layout().offset_of(start))?;
    d.expect_within(0.0, node, move |v| {
        Array::from_fn(shape, |i| v[a][from_fn(|dim| start[dim] + steps[dim] * i[dim])])
    })
}

/// Rows that overlap, repeated by a stride of zero.
fn sliding_windows(d: &Draw) -> Result<Check> {
    let (len, hop, count) = (d.int(1..9), d.int(1..4), d.size(6, 100));
    let a = d.float([len + hop * count, 2, 1, 1]);
    let ([s0, s1, ..], shape) = (a.strides(), [len, count, 2, d.int(1..3)]);
    let node = view::strided(d.ctx, a, Layout { dtype: a.dtype(), shape, strides: [s0, hop * s0, s1, 0] }, s0)?;
    d.expect_within(0.0, node, move |v| {
        Array::from_fn(shape, |[i, window, row, _]| v[a][[1 + i + hop * window, row, 0, 0]])
    })
}

/// The view starts in one part of a parameter and runs on into the gap after it.
#[test]
fn a_view_past_its_source_has_the_gradient_of_the_memory_under_it() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let x = ctx.new_tensor(Type::F32, [4, 2, 1, 1])?;
    x.mark(TensorFlag::Param);
    let left = view::view(ctx, x, [2, 2, 1, 1], &[16], 0)?;
    let loss = reduce::sum(ctx, view::view(ctx, left, [4, 1, 1, 1], &[], 4)?)?;
    loss.mark(TensorFlag::Loss);
    let graph = GraphRef::new(ctx, 32, true)?;
    graph.expand(loss, true)?;
    ggml::autodiff::build_backward(ctx, graph, |_| Ok(None))?;
    x.fill(Number::Int(0))?;
    graph.grad_acc(loss).unwrap().fill(Number::Int(1))?;
    ggml::cpu::compute(graph, Default::default())?;
    assert_eq!(load(graph.grad(x).unwrap()).data, [0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0]);
    Ok(())
}

/// Every row of the view is the same memory.
#[test]
fn an_op_in_place_on_elements_that_coincide_reads_them_first() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let x = ctx.new_tensor(Type::F32, [500, 1, 1, 1])?;
    x.fill(Number::Int(3))?;
    let graph = GraphRef::new(ctx, 4, false)?;
    graph.expand(unary::sqr(ctx, view::view(ctx, x, [500, 500, 1, 1], &[0], 0)?, Placement::InPlace)?, true)?;
    ggml::cpu::compute_with(graph, &ggml::kernel::Exec::exactly(3, false))?;
    assert_eq!(load(x).data, [9.0; 500]);
    Ok(())
}
