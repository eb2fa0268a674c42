//! Pooling.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::formula::Formula;
use super::sliding::{Axis, Slide, Window, positive};
use super::{Backward, Node, OpDef, generate, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::conv::{self, Images};
use crate::kernel::{Exec, Path, Source, ViewMut};
use crate::raw::Raw;
use crate::simd::reduce;
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const POOL_1D: OpDef = OpDef::new(c"POOL_1D", c"pool_1d(x)").run(run_1d).row_local().grad(grad_1d);
pub const POOL_2D: OpDef = OpDef::new(c"POOL_2D", c"pool_2d(x)").run(run_2d).grad(grad_2d);
pub const POOL_2D_BACK: OpDef =
    OpDef::new(c"POOL_2D_BACK", c"pool_2d_back(x)").run(run_back).grad(back_grad).constant_in(1);

/// From this many taps in a row, it is faster to vectorize within a window than across windows.
const WIDE: usize = 32;

/// What pooling keeps of each window.
///
/// C: enum ggml_op_pool in ggml.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Max,
    Avg,
}
c_enum!(Pooling, "kind of pooling", [Max, Avg]);

/// C: enum ggml_op_pool
pub type RawPooling = Raw<Pooling>;

/// The `op_params` of pooling over `N` dimensions are the kind, and then these: taps, strides, paddings.
type Geometry<const N: usize> = [[i32; N]; 3];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    kind: i32,
    geometry: Geometry<2>,
}

impl Params {
    fn of_1d(node: TensorRef) -> Self {
        let [kind, taps, stride, pad] = node.params();
        Self { kind, geometry: [[taps, 1], [stride, 1], [pad, 0]] }
    }

    fn kind(self) -> Result<Pooling> {
        RawPooling::new(self.kind).get()
    }

    fn window(self, input: &[usize], places: &[usize]) -> Result<Window> {
        let [[taps_x, taps_y], strides, pads] = self.geometry;
        let taps = [positive(taps_x, "window's width")?, positive(taps_y, "window's height")?];
        Window::new(&Slide::unpack([strides, pads, [1; 2]]), input, &taps, places)
    }
}

/// A padding may end in a half, which pads one element more after the input than before it.
fn pooled(a: TensorRef, taps: &[i32], strides: &[i32], pads: &[f64]) -> Result<Shape> {
    let mut shape = legal::float(a)?.shape();
    for dim in 0..taps.len() {
        let (taps, stride, pad) = (positive(taps[dim], "window's size")?, positive(strides[dim], "stride")?, pads[dim]);
        ensure!(pad.abs() <= f64::from(i32::MAX), "{pad} is not a valid padding");
        let room = shape[dim] as f64 + 2.0 * pad - taps as f64;
        ensure!(room >= 0.0, "a window of {taps} does not fit in dimension {dim} of {a} with a padding of {pad}");
        shape[dim] = room as usize / stride + 1;
    }
    Ok(shape)
}

pub fn pool_1d(ctx: &Context, a: TensorRef, kind: Pooling, taps: i32, stride: i32, pad: i32) -> Result<TensorRef> {
    let shape = pooled(a, &[taps], &[stride], &[pad.into()])?;
    Ok(node(ctx, Op::Pool1d, Type::F32, shape, [a])?.with_params([kind as i32, taps, stride, pad]))
}

pub fn pool_2d(
    ctx: &Context,
    a: TensorRef,
    kind: Pooling,
    taps: [i32; 2],
    strides: [i32; 2],
    pads: [f32; 2],
) -> Result<TensorRef> {
    let params = Params { kind: kind as i32, geometry: [taps, strides, pads.map(|pad| pad as i32)] };
    pool_to(ctx, a, pooled(a, &taps, &strides, &pads.map(f64::from))?, params)
}

/// The gradient of `input`, given that of its pooling.
pub fn pool_2d_back(
    ctx: &Context,
    grad: TensorRef,
    input: TensorRef,
    kind: Pooling,
    taps: [i32; 2],
    strides: [i32; 2],
    pads: [f32; 2],
) -> Result<TensorRef> {
    // A caller that reads the paddings from a pooling node has lost their halves.
    let most = pooled(input, &taps, &strides, &pads.map(|pad| f64::from(pad).trunc() + 0.5))?;
    let least = pooled(input, &taps, &strides, &pads.map(f64::from)).unwrap_or(most);
    let shape = legal::float(grad)?.shape();
    ensure!(
        (0..4).all(|dim| shape[dim] == least[dim] || shape[dim] == most[dim]),
        "{input} pools to {least:?}, but the gradient is {grad}"
    );
    unpool(ctx, grad, input, Params { kind: kind as i32, geometry: [taps, strides, pads.map(|pad| pad as i32)] })
}

fn pool_to(ctx: &Context, a: TensorRef, shape: Shape, params: Params) -> Result<TensorRef> {
    Ok(node(ctx, Op::Pool2d, Type::F32, shape, [a])?.with_params(params))
}

fn unpool(ctx: &Context, grad: TensorRef, input: TensorRef, params: Params) -> Result<TensorRef> {
    Ok(node(ctx, Op::Pool2dBack, Type::F32, input.shape(), [grad, input])?.with_params(params))
}

/// The elements under the window at `place`.
#[inline(always)]
fn extent(axis: &Axis, place: usize) -> Range<usize> {
    let taps = axis.taps_inside(place);
    if taps.is_empty() { 0..0 } else { axis.element(place, taps.start)..axis.element(place, taps.end) }
}

/// NaN wins.
#[inline(always)]
fn larger(best: f32, x: f32) -> f32 {
    if x > best || x.is_nan() { x } else { best }
}

struct Pooler<'a> {
    kind: Pooling,
    window: Window,
    /// Set where the windows of a row are computed together.
    spans: Option<&'a [[usize; 2]]>,
    /// Whether an average counts the padding as zeros, or leaves it out.
    counts_padding: bool,
}

impl Pooler<'_> {
    fn with(
        exec: &Exec,
        kind: Pooling,
        window: Window,
        counts_padding: bool,
        body: impl FnOnce(&Pooler) -> Result<()>,
    ) -> Result<()> {
        let never_empty = |axis: Axis| !extent(&axis, 0).is_empty() && !extent(&axis, axis.places - 1).is_empty();
        let sweeps = !exec.is_reference() && window.x.taps < WIDE.min(2 * window.x.places);
        let spans = (sweeps && never_empty(window.x) && never_empty(window.y)).then(|| window.spans()).transpose()?;
        Path::SweptPooling.note_if(spans.is_some());
        body(&Pooler { kind, window, spans: spans.as_deref(), counts_padding })
    }

    fn row(&self, plane: &[f32], y: usize, results: &mut [f32]) {
        let window = &self.window;
        vectorized! {
            match (self.spans, self.kind) {
                (Some(spans), Pooling::Max) => {
                    results.fill(f32::NEG_INFINITY);
                    window.sweep(spans, plane, y, results, |_| (), |(), best, x| larger(best, x));
                }
                (Some(spans), Pooling::Avg) => {
                    results.fill(0.0);
                    window.sweep(spans, plane, y, results, |_| (), |(), sum, x| sum + x);
                    // Between these places, no window touches the padding along the row.
                    let (start, end) = (spans[0][0], spans[spans.len() - 1][1]);
                    let (whole, taps) = (start..end.max(start), window.taps() as f32);
                    for sum in &mut results[whole.clone()] {
                        *sum /= taps;
                    }
                    for x in (0..whole.start).chain(whole.end..results.len()) {
                        results[x] /= self.divisor(x) as f32;
                    }
                }
                (None, _) => {
                    for (x, result) in results.iter_mut().enumerate() {
                        *result = self.one(plane, x, y);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn divisor(&self, x: usize) -> usize {
        if self.counts_padding { self.window.taps() } else { self.window.x.taps_inside(x).len().max(1) }
    }

    #[inline(always)]
    fn one(&self, plane: &[f32], x: usize, y: usize) -> f32 {
        let (columns, rows) = (extent(&self.window.x, x), extent(&self.window.y, y));
        if columns.is_empty() || rows.is_empty() {
            return if self.kind == Pooling::Max { f32::MIN } else { 0.0 };
        }
        let (mut sum, mut best) = (0.0, f32::NEG_INFINITY);
        for row in rows {
            let values = &plane[row * self.window.x.input..][columns.clone()];
            match self.kind {
                Pooling::Avg => sum += reduce::sum(values, |x| x),
                Pooling::Max if values.len() < WIDE || values.iter().fold(false, |any, x| any | x.is_nan()) => {
                    best = values.iter().copied().fold(best, larger);
                }
                Pooling::Max => best = larger(best, reduce::max(values, |x| x)),
            }
        }
        if self.kind == Pooling::Max { best } else { (sum / self.divisor(x) as f64) as f32 }
    }
}

fn check_planes(a: Shape, b: Shape) -> Result<()> {
    ensure!(a[2..] == b[2..], "the shapes {a:?} and {b:?} have different channels");
    Ok(())
}

fn run_1d(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (params, input) = (Params::of_1d(node.tensor()), node.src(0)?);
    let window = params.window(&[input.shape()[0], 1], &[dst.shape()[0], 1])?;
    Pooler::with(exec, params.kind()?, window, false, |pooler| {
        exec.map_rows(dst, [input], window.x.taps.div_ceil(window.x.stride), |_, [row], results| {
            pooler.row(row, 0, results);
            Ok(())
        })
    })
}

fn run_2d(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (params, input, shape @ [width, height, _, _]): (Params, _, _) = (node.params(), node.src(0)?, dst.shape());
    check_planes(input.shape(), shape)?;
    let window = params.window(&input.shape(), &shape)?;
    Pooler::with(exec, params.kind()?, window, true, |pooler| {
        exec.for_planes(dst, [input], 1, |output, [input]| {
            let planes = &*exec.read::<f32>(input)?;
            exec.write(output, |output: &mut [f32]| {
                if pooler.kind == Pooling::Max && pooler.spans.is_some() && conv::takes_planes(&window) {
                    let shape = [width * height, output.len() / (width * height), 1, 1];
                    return conv::largest(
                        exec,
                        Images { window: &window, planes, rounds: false },
                        ViewMut::over(output, shape),
                    );
                }
                exec.workers.for_chunks(output, width, (width + 8).saturating_mul(window.taps()), |first, rows| {
                    for (number, results) in (first..).zip(rows.chunks_mut(width)) {
                        pooler.row(&planes[number / height * window.elements()..], number % height, results);
                    }
                    Ok(())
                })
            })
        })
    })
}

fn run_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (params, grad, shape): (Params, _, _) = (node.params(), node.src(0)?, dst.shape());
    check_planes(grad.shape(), shape)?;
    let window = params.window(&shape, &grad.shape())?;
    if params.kind()? != Pooling::Max {
        return exec.for_planes(dst, [grad], 1, |output, [grad]| spread_planes(exec, window, grad, None, output));
    }
    exec.for_planes(dst, [grad, node.matching_src(1)?], 1, |output, [grad, input]| {
        spread_planes(exec, window, grad, Some(input), output)
    })
}

fn spread_planes(exec: &Exec, window: Window, grad: Source, input: Option<Source>, output: ViewMut) -> Result<()> {
    let (grad, input) = (exec.read::<f32>(grad)?, input.map(|input| exec.read::<f32>(input)).transpose()?);
    let (grad, input, plane_len, places) = (&*grad, input.as_deref(), window.elements(), window.places());
    let halves = |axis: Axis| (axis.taps, axis.stride, axis.pad, axis.input) == (2, 2, 0, 2 * axis.places);
    let in_squares = input.filter(|_| halves(window.x) && halves(window.y) && !exec.is_reference());
    Path::UnpooledSquares.note_if(in_squares.is_some());
    exec.write(output, |output: &mut [f32]| {
        exec.workers.for_chunks(output, plane_len, plane_len + places.saturating_mul(window.taps()), |first, planes| {
            if let Some(input) = in_squares {
                spread_squares(window.x.input, &grad[first * places..], &input[first * plane_len..], planes);
                return Ok(());
            }
            for (plane, sums) in (first..).zip(planes.chunks_mut(plane_len)) {
                let input = input.map(|input| &input[plane * plane_len..]);
                spread_plane(&window, &grad[plane * places..][..places], input, sums);
            }
            Ok(())
        })
    })
}

/// [`spread_plane`] for the maxima of 2 x 2 squares that cover whole planes. It has no branches, which would be hard to predict.
fn spread_squares(width: usize, grad: &[f32], input: &[f32], sums: &mut [f32]) {
    vectorized! {
        let rows = sums.chunks_exact_mut(2 * width).zip(input.chunks_exact(2 * width));
        for ((sums, input), grad) in rows.zip(grad.chunks_exact(width / 2)) {
            let ((upper_sums, lower_sums), (upper, lower)) = (sums.split_at_mut(width), input.split_at(width));
            let sums = upper_sums.as_chunks_mut::<2>().0.iter_mut().zip(lower_sums.as_chunks_mut::<2>().0);
            let squares = upper.as_chunks::<2>().0.iter().zip(lower.as_chunks::<2>().0);
            for (((upper_sums, lower_sums), (&[a, b], &[c, d])), grad) in sums.zip(squares).zip(grad) {
                let beats = |x: f32, best: f32| (x > best) | x.is_nan();
                let (is_b, is_d) = (beats(b, a), beats(d, c));
                let is_lower = beats(if is_d { d } else { c }, if is_b { b } else { a });
                let share = |is_best: bool| f32::from_bits((0.0 + grad).to_bits() & u32::from(is_best).wrapping_neg());
                *upper_sums = [share(!is_lower & !is_b), share(!is_lower & is_b)];
                *lower_sums = [share(is_lower & !is_d), share(is_lower & is_d)];
            }
        }
    }
}

/// Gives each window's gradient to its first maximum in `input`, or without an input to all of its elements equally.
fn spread_plane(window: &Window, grad: &[f32], input: Option<&[f32]>, sums: &mut [f32]) {
    sums.fill(0.0);
    for (y, grad) in grad.chunks(window.x.places.max(1)).enumerate() {
        let starts = extent(&window.y, y).map(|row| row * window.x.input);
        for (x, &grad) in grad.iter().enumerate() {
            let columns = extent(&window.x, x);
            let elements = starts.clone().flat_map(|start| start + columns.start..start + columns.end);
            match input {
                Some(input) => {
                    let beats = |at: usize, best: usize| input[at] > input[best] || input[at].is_nan();
                    if let Some(best) = elements.reduce(|best, at| if beats(at, best) { at } else { best }) {
                        sums[best] += grad;
                    }
                }
                None => {
                    let share = grad / window.taps() as f32;
                    elements.for_each(|at| sums[at] += share);
                }
            }
        }
    }
}

fn grad_1d(step: &mut Backward) -> Result<()> {
    let Backward { ctx, mut grad, node, .. } = *step;
    let (f, params @ Params { geometry: [_, _, [pad, _]], .. }) = (Formula(ctx), Params::of_1d(node));
    step.source(0, |a| {
        if params.kind()? == Pooling::Avg && pad > 0 {
            // This average leaves the padding out, while that of two dimensions counts it.
            let ones = f.affine(generate::zeros(ctx, Type::F32, [a.shape()[0], 1, 1, 1])?, 1.0, 1.0)?;
            grad = f.div(grad, pool_to(ctx, ones, [node.shape()[0], 1, 1, 1], params)?)?;
        }
        unpool(ctx, legal::contiguous(ctx, grad)?, a, params)
    })
}

fn grad_2d(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |a| unpool(ctx, legal::contiguous(ctx, grad)?, a, node.params()))
}

fn back_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let params: Params = node.params();
    step.source(0, |pooled| {
        ensure!(params.kind()? == Pooling::Avg, Unsupported: "max pooling has no second derivative here");
        pool_to(ctx, legal::contiguous(ctx, grad)?, pooled.shape(), params)
    })
}
