use ggml::ops::{Placement, binary};
use ggml::tensor::Context;

use super::harness::*;

cases![add, sub, mul, div, add_cast, add_id];

type Constructor = fn(&Context, TensorRef, TensorRef, Placement) -> Result<TensorRef>;

fn broadcast(d: &Draw, build: Constructor, combine: fn(f64, f64) -> f64) -> Result<Check> {
    let a = d.float(d.shape());
    let away_from_zero = |_| f64::from(d.real(0.3..2.0) * d.pick(&[-1.0, 1.0]));
    let b = d.operand(d.float_type(), d.pick(&[a.shape(), d.divisor(a.shape())]), away_from_zero);
    d.expect_within(0.0, build(d.ctx, a, b, d.placement())?, move |v| {
        Array::from_fn(a.shape(), |i| combine(v[a][i], v[b].repeated(i)))
    })
}

fn add(d: &Draw) -> Result<Check> {
    broadcast(d, binary::add, |a, b| a + b)
}

fn sub(d: &Draw) -> Result<Check> {
    broadcast(d, binary::sub, |a, b| a - b)
}

fn mul(d: &Draw) -> Result<Check> {
    broadcast(d, binary::mul, |a, b| a * b)
}

fn div(d: &Draw) -> Result<Check> {
    broadcast(d, binary::div, |a, b| a / b)
}

fn add_cast(d: &Draw) -> Result<Check> {
    let shape = d.shape();
    let a = if d.int(..4) == 0 {
        d.typed(Type::Q8_0, with(shape, 0, shape[0].next_multiple_of(32)))
    } else {
        d.float(shape)
    };
    let b = d.float(d.divisor(a.shape()));
    d.expect(binary::add_cast(d.ctx, a, b, d.float_type())?, move |v| {
        Array::from_fn(a.shape(), |i| v[a][i] + v[b].repeated(i))
    })
}

fn add_id(d: &Draw) -> Result<Check> {
    let (a, rows) = (d.float(d.shape()), d.int(1..6));
    let [len, n1, n2, _] = a.shape();
    let (b, ids) = (d.float([len, rows, 1, 1]), d.operand(Type::I32, [n1, n2, 1, 1], |_| d.int(..=rows) as f64 - 1.0));
    d.expect(binary::add_id(d.ctx, a, b, ids)?, move |v| {
        Array::from_fn(a.shape(), |i| match v[ids][[i[1], i[2], 0, 0]] {
            -1.0 => v[a][i],
            id => v[a][i] + v[b][[i[0], id as usize, 0, 0]],
        })
    })
}
