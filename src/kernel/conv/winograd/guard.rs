//! Finds the tiles that have to be summed directly.
//!
//! All places of a tile share its points, so each gets a rounding error in proportion to the tile's *scale*: the sum of
//! the magnitudes of one filter's 36 sums. That is harmless only where a place's own terms are not far smaller. Adding up
//! their magnitudes everywhere would cost as much as the convolution, so cheap signs say where to look. On noise, the
//! scale is about 150 times a result.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use half::f16;

use super::{Grid, Lanes, POINTS, SIDE, Segment, TAPS};
use crate::error::Result;
use crate::kernel::View;
use crate::kernel::conv::Images;
use crate::kernel::sliding::{Axis, Window};
use crate::simd::vector::{Selector, Vector};
use crate::sys::memory::try_collect;

/// A result below this part of the scale is *faint*. One in five is so by chance.
const FAINT: f32 = 1.0 / 512.0;
/// Terms whose magnitudes add up to this part of the scale make its error harmless.
const ENOUGH: f32 = 1.0 / 256.0;
/// For one to four results in a line: how many times smaller than the scale they are about once in 10,000 times.
const UNLIKELY: [f32; SIDE] = [2097152.0, 16384.0, 2048.0, 1024.0];
/// Fewer filters are too often all faint at one place by chance.
const FEWEST_AGREEING: usize = 8;
/// How many times the corner points of the inputs may exceed an element in the middle. On noise it is about 35 times.
const WIDEST_RANGE: f32 = 2048.0;

/// A tile's inputs are in range if each of these, summed over the channels, is at least zero.
pub type Margins = [f32; 4];

#[inline(always)]
fn magnitude<V: Vector>(values: V) -> V {
    values & V::splat(0x7fff_ffff)
}

/// Two of the six elements that a tile sees along an axis. Each window has one of them, on the image if it can be.
pub fn middle(axis: &Axis, tile: usize) -> [usize; 2] {
    let last = (axis.input as isize - 1 - axis.offset(SIDE * tile, 0)).clamp(0, 3) as usize;
    [last.min(2), last]
}

/// The magnitudes of a tile's inputs, with every sixteenth channel in one lane.
///
/// They show large inputs even if their terms cancel between channels, and so leave no trace in the scale.
#[derive(Clone, Copy)]
pub struct Sizes<V> {
    /// Of the four corner points. Every element that the tile sees is in one of them.
    corners: V,
    middle: [V; 4],
}

impl<V: Vector> Sizes<V> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self { corners: V::zero(), middle: [V::zero(); 4] }
    }

    #[inline(always)]
    pub fn add(&mut self, [a, b, c, d]: [V; 4], middle: [V; 4]) {
        let corners = magnitude(a).add_floats(magnitude(b)).add_floats(magnitude(c).add_floats(magnitude(d)));
        self.corners = self.corners.add_floats(corners);
        for index in 0..4 {
            self.middle[index] = self.middle[index].add_floats(magnitude(middle[index]));
        }
    }

    /// A lane with a large share counts for nothing in the middle: the weights that meet it may be small.
    #[inline(always)]
    pub fn margins(&self) -> Margins {
        let Self { corners, middle: [a, b, c, d] } = *self;
        let total = V::sum_each([corners; 4])[0];
        let counts = corners.less_floats(V::splat_float(total / 6.0));
        V::sum_each([a & counts, b & counts, c & counts, d & counts]).map(|size| size - total / WIDEST_RANGE)
    }
}

/// For each filter, how many times smaller than the scale a single result must be to be doubted, from some of its taps.
///
/// With most weights zero, a result can have so few terms that they may all be small by chance.
pub struct Tolerance<'a>(pub &'a [Lanes]);

impl Selector for Tolerance<'_> {
    type Output = Lanes;

    fn with<V: Vector>(self) -> Lanes {
        V::enter(
            #[inline(always)]
            move || {
                let mut used = V::zero();
                for weights in self.0 {
                    used = used.add_words(V::zero().less_floats(magnitude(V::from_floats(weights))) & V::splat(1));
                }
                let is_sparse = used.to_floats().less_floats(V::splat_float(self.0.len() as f32 / 3.0));
                is_sparse.blend(V::splat_float(1.0 / FAINT), V::splat_float(UNLIKELY[0])).floats()
            },
        )
    }
}

/// What speaks against the results of one tile, for sixteen filters.
pub struct Signs {
    scale: Lanes,
    /// For each filter, the size below which a result is doubted: zero unless one, or a line, is too small for chance.
    doubted: Lanes,
    /// At some place every filter is faint: its inputs are small, or they share an offset that cancels.
    has_faint_place: bool,
    is_finite: bool,
}

impl Signs {
    /// None if all is well. The tile has `width` by `height` places inside the output.
    #[inline(always)]
    pub fn of<V: Vector>(
        sum: impl Fn(usize) -> V,
        result: impl Fn(usize, usize) -> V,
        [width, height]: [usize; 2],
        tolerance: V,
    ) -> Option<Self> {
        const DOUBTED: u32 = 1 << 16;
        /// Set in every NaN.
        const NOT_FINITE: u32 = 1 << 30;
        let times = inlined!(|values: V, factor: f32| values.mul_floats(V::splat_float(factor)));
        let mut parts = [V::zero(); 4];
        for point in (0..POINTS).step_by(4) {
            unroll!(index in [0, 1, 2, 3] {
                parts[index] = parts[index].add_floats(magnitude(sum(point + index)));
            });
        }
        let scale = parts[0].add_floats(parts[1]).add_floats(parts[2].add_floats(parts[3]));
        let (faint, infinity) = (times(scale, FAINT), V::splat_float(f32::INFINITY));
        // A bit for each place that is not faint, and the largest result of each line.
        let (mut strong, mut all_places, mut columns) = (V::zero(), 0, [V::zero(); SIDE]);
        let (mut least, mut least_row, mut least_column, mut largest) = (infinity, infinity, infinity, V::zero());
        for y in 0..height {
            let mut row = V::zero();
            unroll!(x in [0, 1, 2, 3] {
                if x < width {
                    let (size, bit) = (magnitude(result(x, y)), 1 << (SIDE * y + x));
                    (strong, all_places) = (strong | (faint.less_floats(size) & V::splat(bit)), all_places | bit);
                    (least, row, columns[x]) = (least.min_floats(size), row.max_floats(size), columns[x].max_floats(size));
                }
            });
            (least_row, largest) = (least_row.min_floats(row), largest.max_floats(row));
        }
        unroll!(x in [0, 1, 2, 3] {
            if x < width {
                least_column = least_column.min_floats(columns[x]);
            }
        });
        // A window is narrower than a tile, so a whole line of places misses any one large input. Where an image is flat,
        // a whole line is small as often as one result is, but then so is the largest.
        let line = times(least_row, UNLIKELY[width - 1]).min_floats(times(least_column, UNLIKELY[height - 1]));
        let for_lines = scale.min_floats(times(largest, 64.0).max_floats(times(scale, 1.0 / 64.0)));
        let has_small_line = line.less_floats(for_lines);
        let is_doubted = has_small_line | least.mul_floats(tolerance).less_floats(scale);
        // No result is above twice the scale.
        let limit = scale.add_floats(scale);
        let bits = strong | (is_doubted & V::splat(DOUBTED)) | (limit.sub_floats(limit) & V::splat(NOT_FINITE));
        let mut seen = 0;
        for lane in bits.floats() {
            seen |= lane.to_bits();
        }
        if seen == all_places {
            return None;
        }
        let doubted = (is_doubted & has_small_line.blend(faint, scale.div_floats(tolerance))).floats();
        let (has_faint_place, is_finite) = (seen & all_places != all_places, seen & NOT_FINITE == 0);
        Some(Self { scale: scale.floats(), doubted, has_faint_place, is_finite })
    }
}

/// Marks the tiles of one convolution. A mark depends on the data alone, whichever task sets it first.
pub struct Guard<'a> {
    images: Images<'a>,
    kernel: View<'a>,
    grid: Grid,
    marks: Vec<AtomicBool>,
}

impl<'a> Guard<'a> {
    pub fn new(images: Images<'a>, kernel: View<'a>, grid: Grid, count: usize) -> Result<Self> {
        let marks = try_collect((0..count * grid.rows * grid.columns).map(|_| AtomicBool::new(false)))?;
        Ok(Self { images, kernel, grid, marks })
    }

    fn mark_of(&self, image: usize, row: usize, column: usize) -> &AtomicBool {
        &self.marks[(image * self.grid.rows + row) * self.grid.columns + column]
    }

    /// Takes the margins of each slice of the channels, for the tile with this number.
    pub fn check_inputs(&self, tile: usize, slices: impl Iterator<Item = Margins>) {
        let margins = slices.fold([0.0; 4], |sums: Margins, own| std::array::from_fn(|index| sums[index] + own[index]));
        if margins.iter().any(|&margin| margin < 0.0) {
            self.marks[tile].store(true, Ordering::Relaxed);
        }
    }

    /// Follows up the signs in one tile of a segment, whose `results` lie in rows of `pitch` places.
    #[cold]
    pub fn check_results(
        &self,
        signs: &Signs,
        (segment, tile): (&Segment, usize),
        filters: Range<usize>,
        results: &[Lanes],
        pitch: usize,
    ) -> Result<()> {
        let (Window { x, y, .. }, column) = (self.images.window, segment.columns.start + tile);
        let (mark, left, top) = (self.mark_of(segment.image, segment.row, column), SIDE * column, SIDE * segment.row);
        let active = signs.scale.iter().filter(|&&scale| scale > 0.0).count();
        if !signs.is_finite || (signs.has_faint_place && active >= FEWEST_AGREEING) {
            mark.store(true, Ordering::Relaxed);
        }
        for (lane, filter) in filters.enumerate().filter(|&(lane, _)| signs.doubted[lane] > 0.0) {
            let scale = signs.scale[lane];
            for down in 0..SIDE.min(y.places - top) {
                for right in 0..SIDE.min(x.places - left) {
                    if !mark.load(Ordering::Relaxed)
                        && results[down * pitch + right][lane].abs() <= signs.doubted[lane]
                        && !self.terms_reach(ENOUGH * scale, filter, segment.image, [left + right, top + down])?
                    {
                        mark.store(true, Ordering::Relaxed);
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the magnitudes of one result's terms add up to `wanted`. A few channels usually settle it.
    fn terms_reach(&self, wanted: f32, filter: usize, image: usize, [column, row]: [usize; 2]) -> Result<bool> {
        const TOGETHER: usize = 4;
        let (Images { window, planes, rounds }, channels) = (self.images, self.kernel.shape()[0] / TAPS);
        let (Window { x, y, .. }, mut weights, mut sum) = (window, [[0.0; TAPS]; TOGETHER], 0.0);
        let (across, down, plane_len) = (x.taps_inside(column), y.taps_inside(row), window.elements());
        for first in (0..channels).step_by(TOGETHER) {
            let weights = &mut weights[..TOGETHER.min(channels - first)];
            self.kernel.read([filter, 0, 0], TAPS * first, weights.as_flattened_mut())?;
            for (channel, weights) in (first..).zip(weights) {
                let plane = &planes[(image * channels + channel) * plane_len..];
                for tap_y in down.clone() {
                    for tap_x in across.clone() {
                        let element = plane[y.element(row, tap_y) * x.input + x.element(column, tap_x)];
                        let is_lost = rounds && element.abs() < f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
                        sum += if is_lost { 0.0 } else { (weights[3 * tap_y + tap_x] * element).abs() };
                    }
                }
                if sum >= wanted {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub fn marked(&self) -> usize {
        self.marks.iter().filter(|mark| mark.load(Ordering::Relaxed)).count()
    }

    /// Whether one of these places lies in a marked tile.
    pub fn has_marked(&self, image: usize, mut places: Range<usize>) -> bool {
        let width = self.images.window.x.places;
        places.any(|place| self.mark_of(image, place / width / SIDE, place % width / SIDE).load(Ordering::Relaxed))
    }
}
