use std::array::from_fn;

use ggml::ops::repeat;

use super::harness::*;

cases![repeat, repeat_back, concat];

fn repeat(d: &Draw) -> Result<Check> {
    let shape = d.shape();
    let a = d.typed(d.any_type(), d.divisor(shape));
    d.expect_within(0.0, repeat::repeat(d.ctx, a, shape)?, move |v| Array::from_fn(shape, |i| v[a].repeated(i)))
}

fn repeat_back(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let shape = d.divisor(a.shape());
    d.expect(repeat::repeat_back(d.ctx, a, shape)?, move |v| {
        let mut sums = Array::zeros(shape);
        all_indices(a.shape()).for_each(|i| sums[from_fn(|dim| i[dim] % shape[dim])] += v[a][i]);
        sums
    })
}

fn concat(d: &Draw) -> Result<Check> {
    let (a, dim, more) = (d.typed(d.any_type(), d.shape()), d.int(..4), d.int(..5));
    let b = d.typed(if a.dtype().is_float() { d.float_type() } else { a.dtype() }, with(a.shape(), dim, more));
    let seam = a.shape()[dim];
    d.expect_within(0.0, repeat::concat(d.ctx, a, b, dim as i32)?, move |v| {
        let pick = |i: Shape| if i[dim] < seam { v[a][i] } else { v[b][with(i, dim, i[dim] - seam)] };
        Array::from_fn(with(a.shape(), dim, seam + more), pick)
    })
}
