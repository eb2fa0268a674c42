//! A window that slides over up to three dimensions, as convolutions, pooling and unfolding all have it.

use std::ops::Range;

use super::Scratch;
use crate::error::Result;

/// How a window moves along one dimension, as the caller states it. A negative padding crops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slide {
    pub stride: i32,
    pub pad: i32,
    pub dilation: i32,
}

impl Slide {
    /// For a dimension that the op does not have.
    pub const UNIT: Self = Self::new(1, 0, 1);

    pub const fn new(stride: i32, pad: i32, dilation: i32) -> Self {
        Self { stride, pad, dilation }
    }

    /// Padded by half the window's taps.
    pub fn half_padded(stride: i32, taps: usize, dilation: i32) -> Result<Self> {
        Ok(Self::new(stride, word(taps / 2)?, dilation))
    }

    /// Windows that lie side by side.
    pub fn tiling(taps: usize) -> Result<Self> {
        Ok(Self::new(word(taps)?, 0, 1))
    }

    /// In `op_params`, all strides come first, then the paddings, then the dilations.
    pub(crate) fn pack<const N: usize>(steps: [Self; N]) -> [[i32; N]; 3] {
        [steps.map(|step| step.stride), steps.map(|step| step.pad), steps.map(|step| step.dilation)]
    }

    pub(crate) fn unpack<const N: usize>([strides, pads, dilations]: [[i32; N]; 3]) -> [Self; N] {
        std::array::from_fn(|dim| Self::new(strides[dim], pads[dim], dilations[dim]))
    }

    /// The distance from the first tap to the last.
    fn reach(self, taps: usize) -> Result<i128> {
        ensure!(taps > 0, "the window is empty");
        self.reach_of_any(taps)
    }

    /// [`Self::reach`], which is negative for an empty window.
    fn reach_of_any(self, taps: usize) -> Result<i128> {
        let Self { stride, dilation, .. } = self;
        ensure!(stride > 0, "the stride must be positive, not {stride}");
        ensure!(dilation > 0 || taps == 1, "the dilation must be positive, not {dilation}");
        Ok(i128::from(dilation) * (taps as i128 - 1))
    }

    /// The number of places that the window takes over `input` elements.
    pub(crate) fn places(self, input: usize, taps: usize) -> Result<usize> {
        self.reach(taps).and_then(|_| self.places_of_any(input, taps))
    }

    /// [`Self::places`] for an op that gives an empty window a meaning.
    pub(crate) fn places_of_any(self, input: usize, taps: usize) -> Result<usize> {
        let (reach, padded) = (self.reach_of_any(taps)?, input as i128 + 2 * i128::from(self.pad));
        // The division rounds towards zero, so a window that overhangs by less than a stride still has one place.
        let places = (padded - reach - 1) / i128::from(self.stride) + 1;
        ensure!(
            places > 0,
            "a window that spans {} elements does not fit in {input} with a padding of {}",
            reach + 1,
            self.pad
        );
        Ok(usize::try_from(places).unwrap_or(usize::MAX))
    }

    /// The number of elements that the window covers from so many places.
    pub(crate) fn covered(self, places: usize, taps: usize) -> Result<usize> {
        let full = self.reach(taps)? + 1 + (places as i128 - 1) * i128::from(self.stride);
        let len = full - 2 * i128::from(self.pad);
        ensure!(len > 0, "a padding of {} leaves nothing of {full} elements", self.pad);
        Ok(usize::try_from(len).unwrap_or(usize::MAX))
    }
}

/// A length as `op_params` holds it.
pub(crate) fn word(len: usize) -> Result<i32> {
    i32::try_from(len).map_err(|_| error!("the length {len} is above the limit of {}", i32::MAX))
}

/// A count that the caller gives, which messages call `what`.
pub(crate) fn positive(count: impl Into<i64>, what: &str) -> Result<usize> {
    let count = count.into();
    let valid = usize::try_from(count).ok().filter(|&count| count > 0);
    valid.ok_or_else(|| error!("the {what} must be positive, not {count}"))
}

/// One dimension of a window: tap `t` at place `p` lies on element `p * stride + t * dilation - pad`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub taps: usize,
    pub places: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad: isize,
}

impl Axis {
    const UNIT: Self = Self { input: 1, taps: 1, places: 1, stride: 1, dilation: 1, pad: 0 };

    #[inline(always)]
    pub fn offset(&self, place: usize, tap: usize) -> isize {
        (place * self.stride + tap * self.dilation) as isize - self.pad
    }

    /// The element under a tap that is known to lie inside the input.
    #[inline(always)]
    pub fn element(&self, place: usize, tap: usize) -> usize {
        self.offset(place, tap) as usize
    }

    #[inline(always)]
    pub fn taps_inside(&self, place: usize) -> Range<usize> {
        self.inside(self.offset(place, 0), self.dilation, self.taps)
    }

    #[inline(always)]
    pub fn places_inside(&self, tap: usize) -> Range<usize> {
        self.inside(self.offset(0, tap), self.stride, self.places)
    }

    /// The axis of only some places, and the elements that it has as its input.
    pub fn part(&self, places: Range<usize>) -> (Self, Range<usize>) {
        let (first, last) = (self.offset(places.start, 0), self.offset(places.end - 1, self.taps.saturating_sub(1)));
        let [start, end] = [first, last + 1].map(|offset| offset.clamp(0, self.input as isize));
        let part = Self { input: (end - start) as usize, places: places.len(), pad: start - first, ..*self };
        (part, start as usize..end as usize)
    }

    /// Which of `count` evenly spaced offsets lie inside the input.
    #[inline(always)]
    pub fn inside(&self, first: isize, step: usize, count: usize) -> Range<usize> {
        let (before, room) = ((-first).max(0) as usize, (self.input as isize - first).max(0) as usize);
        let end = if count * step <= room { count } else { room.div_ceil(step).min(count) };
        if before == 0 { 0..end } else { before.div_ceil(step).min(end)..end }
    }
}

/// A window over one channel of an image. Elements, taps and places are all numbered with `x` fastest.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub x: Axis,
    pub y: Axis,
    pub z: Axis,
}

impl Window {
    /// One dimension for each step; the lengths are the first entries of the three shapes.
    pub fn new(steps: &[Slide], input: &[usize], taps: &[usize], places: &[usize]) -> Result<Self> {
        let mut axes = [Axis::UNIT; 3];
        for (dim, (axis, step)) in axes.iter_mut().zip(steps).enumerate() {
            let last = step.reach(taps[dim])? + places[dim] as i128 * i128::from(step.stride);
            ensure!(last < isize::MAX as i128 / 4, "the window reaches too far: to element {last}");
            *axis = Axis {
                input: input[dim],
                taps: taps[dim],
                places: places[dim],
                stride: step.stride as usize,
                dilation: step.dilation.max(1) as usize,
                pad: step.pad as isize,
            };
        }
        Ok(Self { x: axes[0], y: axes[1], z: axes[2] })
    }

    pub fn elements(&self) -> usize {
        self.x.input * self.y.input * self.z.input
    }

    pub fn taps(&self) -> usize {
        self.x.taps * self.y.taps * self.z.taps
    }

    pub fn places(&self) -> usize {
        self.x.places * self.y.places * self.z.places
    }

    /// For each row of taps that lies inside the input at the places of row `(y, z)`: the number of its first tap, and
    /// of the first element of the row under it.
    #[inline(always)]
    pub fn for_tap_rows(&self, y: usize, z: usize, mut visit: impl FnMut(usize, usize)) {
        for tap_z in self.z.taps_inside(z) {
            for tap_y in self.y.taps_inside(y) {
                let row = self.z.element(z, tap_z) * self.y.input + self.y.element(y, tap_y);
                visit((tap_z * self.y.taps + tap_y) * self.x.taps, row * self.x.input);
            }
        }
    }

    /// [`Axis::places_inside`] for each tap along `x`, as start and end.
    pub fn spans(&self) -> Result<Scratch<[usize; 2]>> {
        let mut spans = Scratch::new(self.x.taps)?;
        for (tap, span) in spans.iter_mut().enumerate() {
            let places = self.x.places_inside(tap);
            *span = [places.start, places.end];
        }
        Ok(spans)
    }

    /// Calls `combine(tap, result, element)` for each tap inside `plane` at each place of row `y`, a tap at a time, so
    /// that it vectorizes along the row. For use inside `vectorized!`.
    #[inline(always)]
    pub fn sweep<T: Copy>(
        &self,
        spans: &[[usize; 2]],
        plane: &[f32],
        y: usize,
        results: &mut [f32],
        of_tap: impl Fn(usize) -> T,
        combine: impl Fn(T, f32, f32) -> f32,
    ) {
        for tap_y in self.y.taps_inside(y) {
            let row = &plane[self.y.element(y, tap_y) * self.x.input..][..self.x.input];
            for (tap_x, &[start, end]) in spans.iter().enumerate() {
                if start < end {
                    let tap = of_tap(tap_y * self.x.taps + tap_x);
                    let elements = &row[self.x.element(start, tap_x)..];
                    gather(&mut results[start..end], elements, self.x.stride, |result, x| combine(tap, result, x));
                }
            }
        }
    }
}

/// `dense[i] = combine(dense[i], spaced[i * step])`.
#[inline(always)]
pub(crate) fn gather(dense: &mut [f32], spaced: &[f32], step: usize, combine: impl Fn(f32, f32) -> f32) {
    match step {
        1 => {
            let spaced = &spaced[..dense.len()];
            for i in 0..dense.len() {
                dense[i] = combine(dense[i], spaced[i]);
            }
        }
        2 => {
            // The last element may have no neighbour to make a pair with.
            let Some((last, dense)) = dense.split_last_mut() else { return };
            let pairs = &spaced.as_chunks::<2>().0[..dense.len()];
            for i in 0..dense.len() {
                dense[i] = combine(dense[i], pairs[i][0]);
            }
            *last = combine(*last, spaced[2 * dense.len()]);
        }
        _ => {
            for i in 0..dense.len() {
                dense[i] = combine(dense[i], spaced[i * step]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_exactly_the_taps_inside_the_input() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let step = Slide::new(random.i32(1..5), random.i32(-3..9), random.i32(1..4));
            let [input, taps, places] = [random.usize(..12), random.usize(1..6), random.usize(1..9)];
            let axis = Window::new(&[step], &[input], &[taps], &[places]).unwrap().x;
            for (place, tap) in (0..places).flat_map(|place| (0..taps).map(move |tap| (place, tap))) {
                let inside =
                    (0..input as i32).contains(&(place as i32 * step.stride + tap as i32 * step.dilation - step.pad));
                assert_eq!(axis.taps_inside(place).contains(&tap), inside, "{axis:?}");
                assert_eq!(axis.places_inside(tap).contains(&place), inside, "{axis:?}");
            }
        }
    }

    #[test]
    fn impossible_windows_are_refused() {
        assert_eq!(Slide::new(2, 1, 1).places(7, 3).unwrap(), 4);
        assert_eq!(Slide::new(2, 1, 1).covered(4, 3).unwrap(), 7);
        assert!(Slide::new(0, 0, 1).places(7, 3).is_err());
        assert!(Slide::new(1, 0, 0).places(7, 3).is_err());
        assert!(Slide::new(1, 0, 4).places(7, 3).is_err());
        assert!(Slide::new(1, 9, 1).covered(4, 3).is_err());
    }
}
