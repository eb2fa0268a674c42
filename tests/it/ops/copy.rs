use ggml::ops::copy;

use super::harness::*;

cases![dup, cont, cpy, cast, dequantize];

/// The same number of elements in another shape.
fn shuffled(d: &Draw, shape: Shape) -> Shape {
    let order = if d.flip() { d.permutation(4) } else { vec![0, 1, 2, 3] };
    std::array::from_fn(|dim| shape[order[dim]])
}

fn dup(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    d.expect_within(0.0, copy::dup(d.ctx, a, d.placement())?, move |v| v[a].clone())
}

fn cont(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let shape = shuffled(d, a.shape());
    d.expect_within(0.0, copy::cont_as(d.ctx, a, shape)?, move |v| Array::new(shape, v[a].data.clone()))
}

fn cpy(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let b = d.constant(d.float(shuffled(d, a.shape())));
    d.expect_within(0.0, copy::cpy(d.ctx, a, b)?, move |v| Array::new(b.shape(), v[a].data.clone()))
}

fn cast(d: &Draw) -> Result<Check> {
    let (a, to) = (d.operand(d.any_type(), d.shape(), |_| d.real(-100.0..100.0).into()), d.any_type());
    d.expect_within(0.0, copy::cast(d.ctx, a, to)?, move |v| v[a].map(|x| if to.is_integer() { x.trunc() } else { x }))
}

fn dequantize(d: &Draw) -> Result<Check> {
    let a = d.typed(d.pick(&[Type::Q4_0, Type::Q8_0]), [32 * d.size(3, 8), d.size(5, 80), d.int(1..4), d.int(2..4)]);
    let b = d.constant(d.float(shuffled(d, a.shape())));
    d.expect_within(0.0, copy::cpy(d.ctx, a, b)?, move |v| Array::new(b.shape(), v[a].data.clone()))
}
