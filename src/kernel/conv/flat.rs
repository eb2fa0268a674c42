//! The usual depthwise window: 3 by 3 taps that keep the size of the plane.
//!
//! Each tap is then at one distance from every place, so a plane is read where it lies as one long row. What the loads
//! take from beyond its edges is masked.

use std::ops::Range;

use super::finish::{Output, Run};
use super::{Images, part_of, shares_places};
use crate::error::Result;
use crate::kernel::sliding::{Axis, Window};
use crate::kernel::{Exec, Scratch};
use crate::simd::prefetch;
use crate::simd::vector::{self, LANES, Selector, Vector};

const TAPS: usize = 9;
/// These two bound a task's scratch memory.
const MOST_COLUMNS: usize = 4096;
const MOST_VECTORS: usize = 1024;

/// Loaded from the right place, it masks any number of the first or the last lanes.
static RAMP: [[u32; LANES]; 3] = [[0; LANES], [!0; LANES], [0; LANES]];

pub(super) fn takes(images: Images) -> bool {
    let Window { x, y, .. } = images.window;
    let keeps_size = |axis: &Axis| (axis.taps, axis.stride, axis.dilation, axis.pad) == (3, 1, 1, 1);
    [x, y].into_iter().all(|axis| keeps_size(axis) && axis.places == axis.input)
        && x.input <= MOST_COLUMNS
        && !images.rounds
}

pub(super) fn run(exec: &Exec, images: Images, filters: &[f32], output: &Output) -> Result<()> {
    let ([places, channels, count, _], width, level) = (output.view.shape(), images.window.x.input, exec.level());
    let (planes, vectors) = (channels * count, places.div_ceil(LANES));
    assert!(takes(images) && places == images.window.elements() && images.planes.len() == places * planes);
    let cost = (vectors + 2) * 3 * TAPS;
    let threads = exec.workers.threads_for(cost.saturating_mul(planes))?;
    let by_places = count < threads && shares_places(places, count, threads);
    let blocks = vectors.div_ceil(MOST_VECTORS).next_multiple_of(if by_places { threads } else { 1 }).min(vectors);
    let mut after_first = Scratch::filled(!0u32, width + LANES + 1)?;
    after_first.iter_mut().step_by(width).for_each(|mask| *mask = 0);
    let after_first = &*after_first;
    exec.workers.for_ranges_writing(&[output.view], blocks * planes, cost.div_ceil(blocks), |items| {
        for block in items.start / planes..items.end.div_ceil(planes) {
            let (own, first) = (part_of(vectors, blocks, block), block * planes);
            let places = LANES * own.start..places.min(LANES * own.end);
            let padded = &mut Scratch::new(LANES * own.len() + 2 * (width + 1))?;
            let planes = items.start.max(first) - first..planes.min(items.end - first);
            vector::select_for_floats(level, Block { images, filters, output, after_first, places, planes, padded });
        }
        Ok(())
    })
}

/// The same places of some planes.
struct Block<'a> {
    images: Images<'a>,
    filters: &'a [f32],
    output: &'a Output<'a>,
    /// For each column, and on into the next rows: ones, unless it is the first.
    after_first: &'a [u32],
    places: Range<usize>,
    /// Counted through all images.
    planes: Range<usize>,
    /// As long as all that the loads of one plane touch.
    padded: &'a mut [f32],
}

impl Selector for Block<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        let (Images { window, planes: all, .. }, channels) = (self.images, self.output.view.shape()[1]);
        let (width, len) = (window.x.input, window.elements());
        let (column, step) = (self.places.start % width, LANES % width);
        let mut row = [self.planes.start % channels, self.planes.start / channels];
        V::enter(
            #[inline(always)]
            move || {
                for plane in self.planes {
                    let first = (plane * len + self.places.start).wrapping_sub(width + 1);
                    let seen = match all.get(first..first.wrapping_add(self.padded.len())) {
                        Some(seen) => seen,
                        None => copy_existing(all, first, self.padded),
                    };
                    let mut weights = [V::zero(); TAPS];
                    let filter = &self.filters[row[0] * TAPS..][..TAPS];
                    unroll!(tap in [0, 1, 2, 3, 4, 5, 6, 7, 8] { weights[tap] = V::splat_float(filter[tap]); });
                    // SAFETY: each block of each plane goes to one task.
                    let run = unsafe { self.output.run(row, self.places.clone()) };
                    let plane = Plane { seen, weights, after_first: self.after_first, width, len };
                    // SAFETY: `seen` has the length of `padded`, and the column and the step are below the width.
                    unsafe { plane.convolve(self.places.clone(), column, step, &run) };
                    run.close();
                    row = if row[0] + 1 < channels { [row[0] + 1, row[1]] } else { [0, row[1] + 1] };
                }
            },
        )
    }
}

/// Fills `room` from element `first` on, which may have wrapped below zero. Zeros stand for those that do not exist.
#[inline(never)]
fn copy_existing<'a>(all: &[f32], first: usize, room: &'a mut [f32]) -> &'a [f32] {
    let before = (first as isize).min(0).unsigned_abs();
    let existing = &all[first.wrapping_add(before)..];
    let len = existing.len().min(room.len() - before);
    room.fill(0.0);
    room[before..][..len].copy_from_slice(&existing[..len]);
    room
}

struct Plane<'a, V> {
    /// From the element under the first tap of the first place.
    seen: &'a [f32],
    weights: [V; TAPS],
    after_first: &'a [u32],
    width: usize,
    len: usize,
}

impl<V: Vector> Plane<'_, V> {
    /// The first place lies in `column`, and each vector starts `step` columns later.
    ///
    /// # Safety
    /// Both are below the width, and `seen` covers every tap of whole vectors of the places.
    #[inline(always)]
    unsafe fn convolve(&self, places: Range<usize>, mut column: usize, step: usize, run: &Run) {
        let Self { weights, width, len, .. } = *self;
        let ramp = RAMP.as_flattened().as_ptr();
        for at in (0..places.len()).step_by(LANES) {
            let (place, from) = (places.start + at, self.seen.as_ptr().wrapping_add(at));
            prefetch::to_l2(from.wrapping_add(width + len).cast());
            run.request(at + len);
            // SAFETY: the caller's promise, and the masks have a vector from each of these places.
            let sums = unsafe {
                let load = inlined!(|row: usize, tap: usize| V::load(from.add(row * width + tap).cast()));
                let mut sums = [V::zero(); 3];
                if place >= width && place + LANES + width <= len {
                    unroll!(tap in [0, 1, 2] {
                        sums[tap] = Self::sum(&weights, tap, [load(0, tap), load(1, tap), load(2, tap)]);
                    });
                } else {
                    let above = V::load(ramp.add(LANES - width.saturating_sub(place).min(LANES)).cast());
                    let below = V::load(ramp.add(2 * LANES - (len - width).saturating_sub(place).min(LANES)).cast());
                    unroll!(tap in [0, 1, 2] {
                        sums[tap] = Self::sum(&weights, tap, [load(0, tap) & above, load(1, tap), load(2, tap) & below]);
                    });
                }
                // A place is the last of its row if the next one is a first.
                let masks = self.after_first.as_ptr().add(column);
                (sums[0] & V::load(masks.cast())).add_floats(sums[2] & V::load(masks.add(1).cast())).add_floats(sums[1])
            };
            run.put(at, sums);
            column = if column + step < width { column + step } else { column + step - width };
        }
    }

    /// Of one column of the window.
    #[inline(always)]
    fn sum(weights: &[V; TAPS], tap: usize, [top, middle, bottom]: [V; 3]) -> V {
        let sum = middle.mul_add_floats(weights[3 + tap], top.mul_floats(weights[tap]));
        bottom.mul_add_floats(weights[6 + tap], sum)
    }
}
