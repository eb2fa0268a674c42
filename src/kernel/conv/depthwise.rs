//! Windows that see one plane each: depthwise convolutions, and pooling by the maximum. The lanes are places.

use std::ops::Range;

use super::finish::Output;
use super::taps::{Taps, is_flat};
use super::{Finish, Images, takes};
use crate::error::Result;
use crate::kernel::workers::share;
use crate::kernel::{Exec, Scratch, ViewMut};
use crate::simd::vector::{self, LANES, Selector, Vector};

/// Bounds the table of a task, which stays in L1.
const MOST_TAPS: usize = 640;
/// Planes that share each look at the table.
const TOGETHER: usize = 4;

/// `output` is `[places, channels, images]`, and `filters` has the taps of each channel. The padding counts as zeros.
pub fn depthwise(exec: &Exec, images: Images, filters: &[f32], output: ViewMut, finish: &Finish) -> Result<()> {
    assert!(filters.len() == images.window.taps() * output.shape()[1]);
    run(exec, images, Weighted(filters), &Output::new(output, finish))
}

/// The greatest element under each window, or NaN if there is one. The padding is left out.
pub fn largest(exec: &Exec, images: Images, output: ViewMut) -> Result<()> {
    run(exec, images, Largest, &Output::new(output, &Finish::default()))
}

/// How the taps of a window become one number.
trait Fold: Copy + Sync {
    const START: f32;
    /// `tap` counts those of one channel after another.
    fn step<V: Vector>(self, so_far: V, values: V, inside: V, tap: usize) -> V;
}

#[derive(Clone, Copy)]
struct Weighted<'a>(&'a [f32]);

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;

    #[inline(always)]
    fn step<V: Vector>(self, sums: V, values: V, inside: V, tap: usize) -> V {
        // SAFETY: `depthwise` has checked that every channel has its taps.
        (values & inside).mul_add_floats(V::splat_float(unsafe { *self.0.get_unchecked(tap) }), sums)
    }
}

#[derive(Clone, Copy)]
struct Largest;

impl Fold for Largest {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn step<V: Vector>(self, best: V, values: V, inside: V, _: usize) -> V {
        let is_number = values.less_floats(V::splat_float(1.0)) | V::zero().less_floats(values);
        inside.blend(is_number.blend(values.max_floats(best), values), best)
    }
}

/// The places of a plane, cut into vectors. A vector stays within a line.
#[derive(Clone, Copy)]
struct Lines {
    len: usize,
    vectors: usize,
}

impl Lines {
    fn places(self, vector: usize) -> Range<usize> {
        let (origin, start) = (vector / self.vectors * self.len, vector % self.vectors * LANES);
        origin + start..origin + self.len.min(start + LANES)
    }
}

fn run<F: Fold>(exec: &Exec, images: Images, fold: F, output: &Output) -> Result<()> {
    let (window, [places, channels, count, _]) = (images.window, output.view.shape());
    assert!(takes(window) && places == window.places() && images.planes.len() == window.elements() * channels * count);
    if output.view.layout.is_empty() {
        return Ok(());
    }
    // Within a row, a short stride needs no gathering, which is worth leaving lanes idle.
    let by_rows = !is_flat(window) && window.x.stride <= 2 && window.x.places >= LANES / 4;
    let len = if by_rows { window.x.places } else { places };
    let (lines, groups) = (Lines { len, vectors: len.div_ceil(LANES) }, channels.div_ceil(TOGETHER));
    let vectors = places / len * lines.vectors;
    let cost = (vectors * channels * count).saturating_mul(4 * window.taps() + 8);
    let (threads, blocks) = (exec.workers.threads_for(cost)?, vectors.div_ceil((MOST_TAPS / window.taps()).max(1)));
    let level = exec.level();
    // Every item makes a table, so there are no more of them than the threads need.
    let parts = if blocks >= 4 * threads { 1 } else { threads.min(groups * count) };
    exec.workers.for_ranges_writing(&[output.view], blocks * parts, cost / (blocks * parts), |items| {
        for item in items {
            let own = share(vectors, blocks, item / parts);
            let mut starts = Scratch::<usize>::new(own.len())?;
            starts.iter_mut().zip(own.clone()).for_each(|(start, vector)| *start = lines.places(vector).start);
            let (table, end) =
                (&Taps::new(images, own.clone().map(|v| lines.places(v)))?, lines.places(own.end - 1).end);
            let (groups, starts, taps) = (share(groups * count, parts, item % parts), &*starts, window.taps());
            vector::select_for_floats(level, Item { table, fold, output, taps, starts, end, groups });
        }
        Ok(())
    })
}

struct Item<'a, F> {
    table: &'a Taps<'a>,
    fold: F,
    output: &'a Output<'a>,
    taps: usize,
    /// The first place of each vector, and the end of the last.
    starts: &'a [usize],
    end: usize,
    /// Of [`TOGETHER`] channels, counted through all images.
    groups: Range<usize>,
}

impl<F: Fold> Item<'_, F> {
    #[inline(always)]
    fn planes<V: Vector, const N: usize>(&self, channel: usize, image: usize) {
        let (planes, taps) = (self.table.planes::<N>(image * self.output.view.shape()[1] + channel), self.taps);
        let (places, fold) = (self.starts[0]..self.end, self.fold);
        // SAFETY: each item goes to one task.
        let runs: [_; N] =
            std::array::from_fn(|plane| unsafe { self.output.run([channel + plane, image], places.clone()) });
        for (vector, start) in self.starts.iter().enumerate() {
            let mut results = [V::splat_float(F::START); N];
            for tap in 0..taps {
                let (values, inside) = planes.read::<V>(vector * taps + tap);
                for plane in 0..N {
                    results[plane] = fold.step(results[plane], values[plane], inside, (channel + plane) * taps + tap);
                }
            }
            // The next vector overwrites the idle lanes.
            unroll!(plane in [0, 1, 2, 3] {
                if plane < N {
                    runs[plane].put(start - places.start, results[plane]);
                }
            });
        }
        runs.iter().for_each(|run| run.close());
    }
}

impl<F: Fold> Selector for Item<'_, F> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                let channels = self.output.view.shape()[1];
                let per_image = channels.div_ceil(TOGETHER);
                for group in self.groups.clone() {
                    let (first, image) = (group % per_image * TOGETHER, group / per_image);
                    if first + TOGETHER <= channels {
                        self.planes::<V, TOGETHER>(first, image);
                    } else {
                        for channel in first..channels {
                            self.planes::<V, 1>(channel, image);
                        }
                    }
                }
            },
        )
    }
}
