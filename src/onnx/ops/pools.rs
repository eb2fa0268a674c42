//! Pooling.

use super::Entry;
use super::indexing::counting;
use super::windows::{self, Padding, Window, places, spatial};
use crate::error::Result;
use crate::lazy::{DType, Keep, Sliding, Tensor};
use crate::onnx::call::{Operator, plain, several};
use crate::onnx::setup::{Setup, required};
use crate::onnx::value::Value;
use crate::sys::memory::try_collect;

pub const OPERATORS: &[Entry] = &[
    ("AveragePool", 1..=1, average),
    ("LpPool", 1..=1, lp),
    ("MaxPool", 1..=1, max),
    ("GlobalAveragePool", 1..=1, |_| plain(|call| global(call.tensor(0)?, |x, axes| x.mean(axes)))),
    ("GlobalMaxPool", 1..=1, |_| plain(|call| global(call.tensor(0)?, |x, axes| x.max(axes)))),
    ("GlobalLpPool", 1..=1, global_lp),
];

fn global(x: &Tensor, reduce: impl Fn(&Tensor, Keep<&[isize]>) -> Result<Tensor>) -> Result<Tensor> {
    reduce(x, Keep(&(2..x.axes() as isize).collect::<Vec<_>>()))
}

fn global_lp(node: &mut Setup) -> Result<Operator> {
    let p = node.count("p", Some(2))? as f32;
    plain(move |call| global(call.tensor(0)?, |x, axes| x.abs()?.pow(p)?.sum(axes)?.pow(p.recip())))
}

struct Pool {
    window: Window,
    size: Vec<usize>,
    rounds_up: bool,
}

impl Pool {
    fn new(node: &mut Setup) -> Result<Self> {
        let (window, rounds_up) = (Window::new(node)?, node.flag("ceil_mode", false)?);
        let size = required("kernel_shape", window.size.clone())?;
        size.iter().try_for_each(|&taps| windows::check_taps(&[taps]))?;
        Ok(Self { rounds_up: rounds_up && !matches!(window.padding, Padding::Same { .. }), window, size })
    }

    /// With the padding that one more place needs, if that starts before the end and the count is rounded up.
    fn slidings(&self, x: &Tensor) -> Result<Vec<Sliding>> {
        let mut slidings = self.window.slidings(spatial(x)?, &self.size)?;
        for (sliding, (&len, &taps)) in slidings.iter_mut().zip(spatial(x)?.iter().zip(&self.size)) {
            let (stride, end) = (sliding.stride as isize, len as isize + sliding.padding[0]);
            let room = end + sliding.padding[1] - windows::reach(sliding, taps);
            let lacking = (-room).rem_euclid(stride);
            if self.rounds_up && room + lacking < end {
                sliding.padding[1] += lacking;
            }
        }
        Ok(slidings)
    }
}

/// The kernels that convolve each channel by itself are several times as fast as the one that pools.
fn window_means(x: &Tensor, size: &[usize], slidings: &[Sliding]) -> Result<Tensor> {
    match *size {
        [height @ ..=5, width @ ..=5] if x.elements() > 0 => {
            x.conv(&Tensor::full(&[x.len(1)?, 1, height, width], 1.0 / (height * width) as f32)?, slidings)
        }
        _ => x.avg_pool(size, slidings),
    }
}

fn average(node: &mut Setup) -> Result<Operator> {
    let (pool, counts_padding) = (Pool::new(node)?, node.flag("count_include_pad", false)?);
    // ONNX's own cases then count what hangs over the padding, and ONNX Runtime does not.
    if counts_padding && pool.rounds_up && pool.window.is_dilated() {
        node.lacks("count_include_pad, ceil_mode and dilations together");
    }
    plain(move |call| {
        let x = call.tensor(0)?;
        let (lengths, slidings) = (spatial(x)?, pool.slidings(x)?);
        let mut means = window_means(x, &pool.size, &slidings)?;
        // Those are means over whole windows. Each axis corrects them for the taps that do not count.
        for (axis, listed) in pool.window.slidings(lengths, &pool.size)?.into_iter().enumerate() {
            let (len, taps, sliding) = (lengths[axis] as isize, pool.size[axis], slidings[axis]);
            let counted = if counts_padding { -listed.padding[0]..len + listed.padding[1] } else { 0..len };
            let share = |place: usize| {
                let position = |tap| (place * sliding.stride + tap * sliding.dilation) as isize - sliding.padding[0];
                taps as f32 / (0..taps).filter(|&tap| counted.contains(&position(tap))).count() as f32
            };
            let count = places(&sliding, taps, lengths[axis])?;
            call.pass.afford(count.saturating_mul(taps))?;
            let factors = try_collect((0..count).map(share))?;
            if factors.iter().any(|&factor| factor != 1.0) {
                means = (means * Tensor::new(&factors, &[vec![count], vec![1; lengths.len() - axis - 1]].concat()))?;
            }
        }
        Ok(means)
    })
}

fn lp(node: &mut Setup) -> Result<Operator> {
    let (pool, p) = (Pool::new(node)?, node.count("p", Some(2))? as f32);
    plain(move |call| {
        let (x, taps) = (call.tensor(0)?, pool.size.iter().map(|&len| len as f32).product::<f32>());
        (x.abs()?.pow(p)?.avg_pool(&pool.size, &pool.slidings(x)?)? * taps)?.pow(p.recip())
    })
}

/// Where in all of `x` the first of the largest elements of each window is.
fn winners(x: &Tensor, largest: &Tensor, size: &[usize], slidings: &[Sliding], by_columns: bool) -> Result<Tensor> {
    let mut order: Vec<_> = (0..x.axes()).collect();
    if by_columns {
        order[2..].reverse();
    }
    let mut numbers = Tensor::full(&[], 0i64)?;
    for axis in order {
        numbers = ((numbers * x.shape()[axis])? + counting(x.shape()[axis], axis, x.axes()))?;
    }
    let taps = windows::taps(x, size, slidings, 0)?.into_iter().zip(windows::taps(&numbers, size, slidings, -1)?);
    taps.rev().try_fold(Tensor::full(&[], -1i64)?, |later, (values, numbers)| {
        values.equal(largest)?.and(numbers.greater_equal(0))?.select(&numbers, later)
    })
}

fn max(node: &mut Setup) -> Result<Operator> {
    let (pool, by_columns, has_indices) = (Pool::new(node)?, node.flag("storage_order", false)?, node.has_output(1));
    several(2, move |call| {
        let x = call.tensor(0)?;
        let slidings = pool.slidings(x)?;
        let largest = x.max_pool(&pool.size, &slidings)?;
        let mut results = vec![Value::typed(largest.clone(), call.value(0)?.dtype())?];
        if has_indices {
            results.push(Value::typed(winners(x, &largest, &pool.size, &slidings, by_columns)?, DType::I64)?);
        }
        Ok(results)
    })
}
