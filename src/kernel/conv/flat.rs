//! The usual depthwise window: 3 by 3 taps with a padding of 1, and steps of 1 or 2. Planes are read where they lie.
//!
//! Each column of the window is summed where its elements are, and the sums are then moved by a lane. Loads at each tap
//! would nearly all cross a cache line. What a load takes from beyond the edges of the plane is masked.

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
const MOST_PLACES: usize = 16 * 1024;

/// Loaded from the right place, it masks any number of the first or the last lanes.
static RAMP: [[u32; LANES]; 3] = [[0; LANES], [!0; LANES], [0; LANES]];

pub(super) fn takes(images: Images) -> bool {
    let Window { x, y, .. } = images.window;
    let is_usual = |axis: &Axis| {
        (axis.taps, axis.stride, axis.dilation, axis.pad) == (3, x.stride, 1, 1)
            && axis.places == axis.input.div_ceil(axis.stride)
    };
    [x, y].into_iter().all(is_usual) && x.stride <= 2 && x.input <= MOST_COLUMNS && !images.rounds
}

pub(super) fn run(exec: &Exec, images: Images, filters: &[f32], output: &Output) -> Result<()> {
    let ([places, channels, count, _], window @ &Window { x, y, .. }) = (output.view.shape(), images.window);
    let (planes, level) = (channels * count, exec.level());
    assert!(takes(images) && places == window.places() && images.planes.len() == window.elements() * planes);
    let cost = (places.div_ceil(LANES) + 2) * 3 * TAPS * x.stride;
    let threads = exec.workers.threads_for(cost.saturating_mul(planes))?;
    let by_places = count < threads && shares_places(places, count, threads);
    // Blocks start at multiples of this many rows: on a cache line, unless that takes more than four.
    let unit = 1 << LANES.ilog2().saturating_sub(x.places.trailing_zeros()).min(2);
    let units = y.places.div_ceil(unit);
    let blocks = places.div_ceil(MOST_PLACES).next_multiple_of(if by_places { threads } else { 1 }).min(units);
    let mut after_first = Scratch::filled(!0u32, x.input + LANES)?;
    after_first.iter_mut().step_by(x.input).for_each(|mask| *mask = 0);
    let after_first = &*after_first;
    exec.workers.for_ranges_writing(&[output.view], blocks * planes, cost.div_ceil(blocks), |items| {
        for block in items.start / planes..items.end.div_ceil(planes) {
            let (own, first) = (part_of(units, blocks, block), block * planes);
            let rows = unit * own.start..y.places.min(unit * own.end);
            let padded = &mut Scratch::new((y.stride * (rows.len() - 1) + 3) * x.input + 2 * LANES)?;
            let planes = items.start.max(first) - first..planes.min(items.end - first);
            vector::select_for_floats(level, Block { images, filters, output, after_first, rows, planes, padded });
        }
        Ok(())
    })
}

/// The same rows of places in some planes.
struct Block<'a> {
    images: Images<'a>,
    filters: &'a [f32],
    output: &'a Output<'a>,
    /// For each column, and on into the next rows: ones, unless it is the first.
    after_first: &'a [u32],
    rows: Range<usize>,
    /// Counted through all images.
    planes: Range<usize>,
    /// As long as all that the loads of one plane touch: the rows under the taps, and two vectors.
    padded: &'a mut [f32],
}

impl Selector for Block<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        match self.images.window.x.stride {
            1 => self.convolve::<V, 1>(),
            _ => self.convolve::<V, 2>(),
        }
    }
}

impl Block<'_> {
    fn convolve<V: Vector, const STRIDE: usize>(self) {
        let (Images { window, planes: all, .. }, channels) = (self.images, self.output.view.shape()[1]);
        let (width, len) = (window.x.input, window.elements());
        let (middle, step) = (STRIDE * self.rows.start * width, LANES % width);
        let places = self.rows.start * window.x.places..self.rows.end * window.x.places;
        let mut row = [self.planes.start % channels, self.planes.start / channels];
        V::enter(
            #[inline(always)]
            move || {
                for plane in self.planes {
                    let first = (plane * len + middle).wrapping_sub(width);
                    let seen = match all.get(first..first.wrapping_add(self.padded.len())) {
                        Some(seen) => seen,
                        None => copy_existing(all, first, self.padded),
                    };
                    let mut weights = [V::zero(); TAPS];
                    let filter = &self.filters[row[0] * TAPS..][..TAPS];
                    unroll!(tap in [0, 1, 2, 3, 4, 5, 6, 7, 8] { weights[tap] = V::splat_float(filter[tap]); });
                    // SAFETY: each block of each plane goes to one task.
                    let run = unsafe { self.output.run(row, places.clone()) };
                    let plane = Plane { seen, weights, width, len, middle };
                    // SAFETY: `seen` has the length of `padded`, and the step is below the width.
                    unsafe {
                        match STRIDE {
                            1 => plane.as_one_row(places.len(), self.after_first, step, &run),
                            _ => plane.halved(self.rows.len(), &run),
                        }
                    }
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
    room[..before].fill(0.0);
    room[before..][..len].copy_from_slice(&existing[..len]);
    room[before + len..].fill(0.0);
    room
}

/// Ones in the first `count` lanes.
#[inline(always)]
fn first_lanes<V: Vector>(count: usize) -> V {
    // SAFETY: the ramp has a vector from each of these places.
    unsafe { V::load(RAMP.as_flattened()[2 * LANES - count.min(LANES)..].as_ptr().cast()) }
}

/// Ones in all but the first `count` lanes.
#[inline(always)]
fn later_lanes<V: Vector>(count: usize) -> V {
    // SAFETY: as above.
    unsafe { V::load(RAMP.as_flattened()[LANES - count.min(LANES)..].as_ptr().cast()) }
}

struct Plane<'a, V> {
    /// From the row above `middle`.
    seen: &'a [f32],
    weights: [V; TAPS],
    width: usize,
    len: usize,
    /// The element under the middle tap of the first place, which starts a row.
    middle: usize,
}

impl<V: Vector> Plane<'_, V> {
    /// For steps of 1, where each tap is at one distance from every place. Each vector starts `step` columns later.
    ///
    /// # Safety
    /// `seen` has two rows and a vector more than the `places`, and `after_first` a vector from each column.
    #[inline(always)]
    unsafe fn as_one_row(&self, places: usize, after_first: &[u32], step: usize, run: &Run) {
        let (&Self { width, len, .. }, mut column) = (self, 0);
        // The sums of the window's three columns, and the mask that keeps them from crossing the start of a row.
        let mut sums_at = inlined!(|at: usize| {
            let (element, from) = (self.middle + at, self.seen.as_ptr().wrapping_add(at));
            prefetch::to_l2(from.wrapping_add(width + len).cast());
            run.request(at + len);
            // SAFETY: the caller's promise.
            let (mut rows, mask) = unsafe {
                let load = inlined!(|row: usize| V::load(from.add(row * width).cast()));
                ([load(0), load(1), load(2)], V::load(after_first.as_ptr().add(column).cast()))
            };
            if element < width || element + LANES + width > len {
                rows[0] = rows[0] & later_lanes(width.saturating_sub(element));
                rows[2] = rows[2] & first_lanes((len - width).saturating_sub(element));
            }
            column = if column + step < width { column + step } else { column + step - width };
            [self.sum(0, rows), self.sum(1, rows), self.sum(2, rows) & mask, mask]
        });
        let (mut own, mut before) = (sums_at(0), V::zero());
        let mut put = inlined!(|at: usize, [left, middle, right, mask]: [V; 4], after: V| {
            run.put(at, (left.moved_up(before) & mask).add_floats(right.moved_down(after)).add_floats(middle));
            before = left;
        });
        for at in (LANES..places).step_by(LANES) {
            let next = sums_at(at);
            put(at - LANES, own, next[2]);
            own = next;
        }
        put((places - 1) / LANES * LANES, own, V::zero());
    }

    /// For steps of 2. The middle tap sees the even elements of a row, and the other two see the odd ones.
    ///
    /// # Safety
    /// `seen` has the rows under the taps, and two vectors more.
    #[inline(always)]
    unsafe fn halved(&self, count: usize, run: &Run) {
        let Self { width, len, .. } = *self;
        let places = width.div_ceil(2);
        for row in 0..count {
            let (element, mut before) = (self.middle + 2 * row * width, V::zero());
            let (is_first, is_last) = (element < width, element + 2 * width > len);
            // The next row overwrites the lanes past the end of this one.
            for at in (0..places).step_by(LANES) {
                let from = self.seen.as_ptr().wrapping_add(2 * (row * width + at));
                // SAFETY: the caller's promise.
                let load = inlined!(|row: usize| unsafe { V::load_pairs(from.add(row * width).cast()) });
                let top = if is_first { [V::zero(); 2] } else { load(0) };
                let (middle, bottom) = (load(1), if is_last { [V::zero(); 2] } else { load(2) });
                for line in [width, width + LANES, 2 * width, 2 * width + LANES] {
                    prefetch::to_l2(from.wrapping_add(line + len).cast());
                }
                run.request(row * places + at + 4 * LANES);
                let (evens, odds) = ([top[0], middle[0], bottom[0]], [top[1], middle[1], bottom[1]]);
                let (left, mut right) = (self.sum(0, odds), self.sum(2, odds));
                if width % 2 == 1 {
                    right = right & first_lanes(width / 2 - at);
                }
                run.put(row * places + at, left.moved_up(before).add_floats(right).add_floats(self.sum(1, evens)));
                before = left;
            }
        }
    }

    /// Of one column of the window.
    #[inline(always)]
    fn sum(&self, tap: usize, [top, middle, bottom]: [V; 3]) -> V {
        let sum = middle.mul_add_floats(self.weights[3 + tap], top.mul_floats(self.weights[tap]));
        bottom.mul_add_floats(self.weights[6 + tap], sum)
    }
}
