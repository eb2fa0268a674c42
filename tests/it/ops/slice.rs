use std::array::from_fn;

use ggml::ops::slice::{self, Range};
use ggml::tensor::{Context, Number};

use super::harness::*;

cases![slice, quantized_rows, set_slice, flatten];

/// A range that selects something, and its indices, found by walking.
fn range(d: &Draw, len: usize) -> (Range, Vec<usize>) {
    let (step, len) = (d.pick(&[1, 1, 1, 2, 3, -1, -2]), len as i64);
    let (low, high) = (d.int(..=len as usize / 4) as i64, len - 1 - d.int(..=(len as usize - 1) / 4) as i64);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let indices =
        std::iter::successors(Some(first), |index| Some(index + step)).take_while(|index| (low..=high).contains(index));
    let spelled = |index: i64| if d.flip() { index } else { index - len };
    let stop = match last + step.signum() {
        stop if (0..len).contains(&stop) => spelled(stop),
        _ => d.pick(&[Range::OMIT, step.signum() * (len + 1), step.signum() * i64::MAX]),
    };
    let start = if first == if step > 0 { 0 } else { len - 1 } && d.flip() { Range::OMIT } else { spelled(first) };
    (Range { start, stop, step }, indices.map(|index| index as usize).collect())
}

/// Ranges for the first dimensions, the indices along all four, and the shape of the selection.
fn ranges(d: &Draw, a: TensorRef) -> (Vec<Range>, [Vec<usize>; 4], Shape) {
    let (given, whole_rows) = (d.pick(&[1, 2, 4, 4]), a.dtype().is_quantized());
    let all: [_; 4] = from_fn(|dim| match a.shape()[dim] {
        len if dim >= given || (dim == 0 && whole_rows) => (Range::ALL, (0..len).collect()),
        len => range(d, len),
    });
    let shape = from_fn(|dim| all[dim].1.len());
    (all[..given].iter().map(|entry| entry.0).collect(), all.map(|entry| entry.1), shape)
}

fn sliced(d: &Draw, a: TensorRef) -> Result<Check> {
    let (ranges, indices, shape) = ranges(d, a);
    let node = slice::slice(d.ctx, a, &ranges)?;
    assert_eq!(node.base() == a.base(), ranges.iter().all(|range| range.step > 0), "{ranges:?}");
    d.expect_within(0.0, node, move |v| Array::from_fn(shape, |i| v[a][from_fn(|dim| indices[dim][i[dim]])]))
}

fn slice(d: &Draw) -> Result<Check> {
    sliced(d, d.typed(d.any_type(), d.shape()))
}

fn quantized_rows(d: &Draw) -> Result<Check> {
    sliced(d, d.typed(d.pick(&[Type::Q4_0, Type::Q4_1, Type::MXFP4]), [32 * d.int(1..4), d.size(7, 90), 3, 2]))
}

fn set_slice(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let (ranges, indices, shape) = ranges(d, a);
    let b = d.typed(if a.dtype().is_float() { d.float_type() } else { a.dtype() }, d.pick(&[shape, d.divisor(shape)]));
    d.expect_within(0.0, slice::set_slice(d.ctx, a, &ranges, b, d.placement())?, move |v| {
        let mut result = v[a].clone();
        all_indices(shape).for_each(|i| result[from_fn(|dim| indices[dim][i[dim]])] = v[b].repeated(i));
        result
    })
}

fn flatten(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    d.expect_within(0.0, slice::flatten(d.ctx, a)?, move |v| Array::new([a.elements(), 1, 1, 1], v[a].data.clone()))
}

#[test]
fn a_slice_may_be_assigned_from_one_that_overlaps_it() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let (a, range) = (ctx.new_tensor(Type::I16, [6, 1, 1, 1])?, |start, stop, step| [Range { start, stop, step }]);
    for (target, source, expected) in [
        (range(1, 6, 1), range(0, -1, 1), [0, 0, 1, 2, 3, 4]),
        (range(Range::OMIT, Range::OMIT, -1), range(0, 6, 1), [5, 4, 3, 2, 1, 0]),
        (range(4, 2, 1), range(9, 99, 1), [0, 1, 2, 3, 4, 5]),
    ] {
        (0..6).try_for_each(|i| a.set_element([i, 0, 0, 0], Number::Int(i)))?;
        compute(
            ctx,
            slice::set_slice(ctx, a, &target, slice::slice(ctx, a, &source)?, ggml::ops::Placement::InPlace)?,
        )?;
        assert_eq!(load(a).data, expected.map(f64::from));
    }
    Ok(())
}
