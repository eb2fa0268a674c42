use ggml::ops::generate::{self, TriType};

use super::harness::*;

cases![diag, arange, timestep_embedding, tri, fill];

fn squares(d: &Draw) -> Shape {
    let side = d.size(12, 150);
    [side, side, d.size(3, 2), d.size(2, 2)]
}

fn diag(d: &Draw) -> Result<Check> {
    let shape = squares(d);
    let a = d.typed(d.any_type(), with(shape, 1, 1));
    let value = move |v: &Values, i: Shape| if i[0] == i[1] { v[a][with(i, 1, 0)] } else { 0.0 };
    d.expect_within(0.0, generate::diag(d.ctx, a)?, move |v| Array::from_fn(shape, |i| value(v, i)))
}

fn arange(d: &Draw) -> Result<Check> {
    let (start, step, count) = (d.real(-5.0..5.0), d.real(0.1..2.0), d.size(50, 70_000));
    let node = generate::arange(d.ctx, start, start + step * (count as f32 - 0.5), step)?;
    d.expect_within(0.0, node, move |_| {
        Array::from_fn([count, 1, 1, 1], |i| f64::from(start) + f64::from(step) * i[0] as f64)
    })
}

fn timestep_embedding(d: &Draw) -> Result<Check> {
    let (dim, count, period) = (d.size(40, 320), d.size(4, 80), d.pick(&[100, 10_000]));
    let (steps, half) = (d.float_in([count, 1, 1, 1], 0.0..1000.0), dim / 2);
    d.expect(generate::timestep_embedding(d.ctx, steps, dim as i32, period)?, move |v| {
        let angle = |step: usize, i: usize| v[steps].data[step] * f64::from(period).powf(-(i as f64) / half as f64);
        Array::from_fn([dim, count, 1, 1], |[i, step, ..]| match i {
            _ if i < half => angle(step, i).cos(),
            _ if i < 2 * half => angle(step, i - half).sin(),
            _ => 0.0,
        })
    })
}

fn tri(d: &Draw) -> Result<Check> {
    let (a, kind) = (d.float(squares(d)), d.pick(TriType::ALL));
    let keeps =
        move |[column, row, ..]: Shape| [column >= row, column > row, column <= row, column < row][kind as usize];
    d.expect_within(0.0, generate::tri(d.ctx, a, kind)?, move |v| {
        Array::from_fn(a.shape(), |i| if keeps(i) { v[a][i] } else { 0.0 })
    })
}

fn fill(d: &Draw) -> Result<Check> {
    let (a, value) = (d.constant(d.typed(d.any_type(), d.shape())), d.pick(&[0.0, -3.0, 100.0]));
    d.expect_within(0.0, generate::fill(d.ctx, a, value, d.placement())?, move |v| v[a].map(|_| value.into()))
}
