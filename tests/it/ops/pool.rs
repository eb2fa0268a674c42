use ggml::ops::pool::{self, Pooling};
use ggml::ops::sliding::Slide;

use super::harness::*;
use super::im2col::{Sliding, stacked};

cases![pool_1d, pool_2d, pool_2d_back, global];

/// For each place, the elements of a plane under the window.
fn windows(sliding: &Sliding) -> Vec<Vec<usize>> {
    let mut windows = vec![Vec::new(); sliding.counts()[2]];
    sliding.meetings().into_iter().for_each(|[element, _, place]| windows[place].push(element));
    windows
}

/// The taps, the strides and the paddings.
fn drawn(d: &Draw, dims: usize) -> (Sliding, [i32; 2], [i32; 2], [f32; 2]) {
    let sliding = Sliding::with_steps(d, dims, || Slide::new(d.int(1..4) as i32, d.int(..2) as i32, 1), true);
    let steps = sliding.steps_2d();
    (
        sliding,
        [0, 1].map(|dim| sliding.taps[dim] as i32),
        steps.map(|step| step.stride),
        steps.map(|step| step.pad as f32),
    )
}

/// An average counts the padding in two dimensions, but not in one.
fn pooled(d: &Draw, a: TensorRef, node: TensorRef, sliding: Sliding, dims: usize, kind: Pooling) -> Result<Check> {
    let ([elements, taps, _], windows) = (sliding.counts(), windows(&sliding));
    let shape = std::array::from_fn(|dim| if dim < dims { sliding.places[dim] } else { a.shape()[dim] });
    let pool = move |plane: &[f64], window: &Vec<usize>| {
        let values = window.iter().map(|&at| plane[at]);
        match kind {
            Pooling::Max => values.fold(f32::MIN.into(), f64::max),
            Pooling::Avg => values.sum::<f64>() / if dims == 2 { taps } else { window.len().max(1) } as f64,
        }
    };
    d.expect(node, move |v| {
        let planes = v[a].data.chunks(elements);
        Array::new(shape, planes.flat_map(|plane| windows.iter().map(|window| pool(plane, window))).collect())
    })
}

/// Values without ties, at which a maximum has no derivative.
fn distinct(d: &Draw, shape: Shape) -> TensorRef {
    let mut ranks = d.permutation(shape.iter().product()).into_iter().map(|rank| rank as f64);
    let count = ranks.len() as f64;
    d.operand(d.float_type(), shape, |_| 4.0 * ranks.next().unwrap() / count - 2.0)
}

fn pool_1d(d: &Draw) -> Result<Check> {
    let ((sliding, [taps, _], [stride, _], [pad, _]), kind) = (drawn(d, 1), d.pick(Pooling::ALL));
    let a = distinct(d, [sliding.input[0], d.size(4, 8), d.int(1..3), d.int(1..3)]);
    pooled(d, a, pool::pool_1d(d.ctx, a, kind, taps, stride, pad as i32)?, sliding, 1, kind)
}

fn pool_2d(d: &Draw) -> Result<Check> {
    let ((sliding, taps, strides, pads), kind) = (drawn(d, 2), d.pick(Pooling::ALL));
    let a = distinct(d, stacked(sliding.input, 2, [d.size(3, 6), d.int(1..3)]));
    pooled(d, a, pool::pool_2d(d.ctx, a, kind, taps, strides, pads)?, sliding, 2, kind)
}

fn global(d: &Draw) -> Result<Check> {
    let (input, kind) = ([d.size(50, 70), d.size(4, 20), 1], d.pick(Pooling::ALL));
    let (a, taps) = (distinct(d, stacked(input, 2, [d.size(3, 40), 1])), [input[0] as i32, input[1] as i32]);
    let sliding = Sliding { steps: [Slide::UNIT; 3], input, taps: input, places: [1; 3] };
    pooled(d, a, pool::pool_2d(d.ctx, a, kind, taps, taps, [0.0; 2])?, sliding, 2, kind)
}

/// The first of equal maxima takes the gradient.
fn pool_2d_back(d: &Draw) -> Result<Check> {
    let ((sliding, taps, strides, pads), kind, planes) =
        (drawn(d, 2), d.pick(Pooling::ALL), [d.size(3, 6), d.int(1..3)]);
    let (a, grad) = (d.float(stacked(sliding.input, 2, planes)), d.float(stacked(sliding.places, 2, planes)));
    if kind == Pooling::Max {
        d.constant(grad);
    }
    let ([elements, count, places], windows) = (sliding.counts(), windows(&sliding));
    d.expect(pool::pool_2d_back(d.ctx, grad, a, kind, taps, strides, pads)?, move |v| {
        let mut sums = Array::zeros(a.shape());
        for (number, &grad) in v[grad].data.iter().enumerate() {
            let window = windows[number % places].iter().map(|at| number / places * elements + at);
            match kind {
                Pooling::Avg => window.for_each(|at| sums.data[at] += grad / count as f64),
                Pooling::Max => {
                    let best = window.rev().max_by(|&i, &j| v[a].data[i].total_cmp(&v[a].data[j]));
                    best.into_iter().for_each(|at| sums.data[at] += grad)
                }
            }
        }
        sums
    })
}
