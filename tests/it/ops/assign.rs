use std::array::from_fn;

use ggml::ops::assign;
use ggml::tensor::Layout;

use super::harness::*;

cases![acc, set, acc_of_overlapping_rows];

/// Its elements never coincide, since a byte offset must name only one.
fn target(d: &Draw, dtype: Type) -> TensorRef {
    d.operand(dtype, d.shape(), |_| d.real(-9.0..9.0).into())
}

/// The shape and start of a part of `a`, and the layout whose bytes address it: the own of `a`, or a contiguous one.
fn part(d: &Draw, a: TensorRef) -> (Shape, Shape, Layout) {
    let shape = a.shape().map(|len| d.int(if d.is_large() { len - len / 8 } else { 1 }..=len));
    let packed = Layout::packed(a.dtype(), a.shape());
    let layout = if a.strides()[1..] == packed.strides[1..] { a.layout() } else { d.pick(&[a.layout(), packed]) };
    (shape, from_fn(|dim| d.int(..=a.shape()[dim] - shape[dim])), layout)
}

fn combined(a: &Array, b: &Array, start: Shape, combine: fn(f64, f64) -> f64) -> Array {
    let mut result = a.clone();
    for i in all_indices(b.shape) {
        let at = from_fn(|dim| start[dim] + i[dim]);
        result[at] = combine(a[at], b[i]);
    }
    result
}

fn acc(d: &Draw) -> Result<Check> {
    let a = target(d, d.float_type());
    let (shape, start, layout) = part(d, a);
    let b = d.float(shape);
    let node = assign::acc(d.ctx, a, b, &layout.strides[1..], layout.offset_of(start), d.placement())?;
    d.expect(node, move |v| combined(&v[a], &v[b], start, |a, b| a + b))
}

fn set(d: &Draw) -> Result<Check> {
    let a = target(d, d.any_type());
    let (shape, start, layout) = part(d, a);
    let b = d.typed(if a.dtype().is_float() { d.float_type() } else { a.dtype() }, shape);
    let node = assign::set(d.ctx, a, b, &layout.strides[1..], layout.offset_of(start), d.placement())?;
    d.expect_within(0.0, node, move |v| combined(&v[a], &v[b], start, |_, b| b))
}

fn acc_of_overlapping_rows(d: &Draw) -> Result<Check> {
    let (b, hop) = (d.float([d.size(9, 400), d.size(5, 100), 1, 1]), d.int(..4));
    let a = d.adopt(d.ctx.new_tensor(d.float_type(), [b.elements() + hop * b.shape()[1], 1, 1, 1])?, |_| 1.0);
    d.expect(assign::acc(d.ctx, a, b, &[hop * a.strides()[0]], 0, d.placement())?, move |v| {
        let mut sums = v[a].clone();
        all_indices(b.shape()).for_each(|i| sums.data[i[0] + hop * i[1]] += v[b][i]);
        sums
    })
}
