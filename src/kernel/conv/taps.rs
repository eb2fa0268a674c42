//! Reads what each tap of a window sees at up to sixteen consecutive places, as one vector.
//!
//! Where the elements lie is worked out once, and then serves every plane.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Images;
use crate::error::Result;
use crate::kernel::Scratch;
use crate::kernel::sliding::Window;
use crate::simd::prefetch;
use crate::simd::vector::{LANES, Vector};

const LANE_BITS: [u32; LANES] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
/// Planes that share each look at the table.
const TOGETHER: usize = 8;
/// In the place of a step: the elements are not evenly spaced, or are too far apart to be loaded together.
const LISTED: u32 = 0;

/// One tap at the places of one vector.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Tap {
    /// The element of the first lane, which may lie outside the plane.
    first: i64,
    /// A bit for each lane that is not on the padding.
    lanes: u32,
    /// 1, 2 or [`LISTED`].
    step: u32,
}

/// Every tap, for some vectors of places.
pub(super) struct Taps<'a> {
    images: Images<'a>,
    plane_len: usize,
    taps: Scratch<Tap>,
    /// For each listed tap, the element of each lane, or 0.
    lists: Scratch<[u32; LANES]>,
}

/// Whether consecutive places see consecutive elements, even from one row to the next.
fn is_flat(Window { x, y, z }: &Window) -> bool {
    let rows_follow = y.places * z.places == 1 || (y.stride == 1 && x.places == x.input);
    x.stride == 1 && rows_follow && (z.places == 1 || (z.stride == 1 && y.places == y.input))
}

impl<'a> Taps<'a> {
    /// `vectors` gives the places of each.
    pub fn new(images: Images<'a>, vectors: impl ExactSizeIterator<Item = Range<usize>>) -> Result<Self> {
        let (window, count) = (images.window, vectors.len() * images.window.taps());
        let (Window { x, y, .. }, spans, is_flat) = (window, window.spans()?, is_flat(window));
        let mut taps = Scratch::filled(Tap { first: 0, lanes: 0, step: 1 }, count)?;
        let mut lists = Scratch::<[u32; LANES]>::new(if is_flat { 0 } else { count })?;
        for (number, places) in vectors.enumerate() {
            let (own, rows) = (number * window.taps(), places.start / x.places..places.end.div_ceil(x.places));
            assert!(places.len() <= LANES);
            let is_listed = !is_flat && (rows.len() > 1 || x.stride > 2);
            if is_listed {
                lists[own..][..window.taps()].fill([0; LANES]);
            }
            for row in rows {
                let origin = row * x.places;
                window.for_tap_rows(row % y.places, row / y.places, |first_tap, first_element| {
                    for (tap, &[start, end]) in spans.iter().enumerate() {
                        let (start, end) = ((origin + start).max(places.start), (origin + end).min(places.end));
                        if start >= end {
                            continue;
                        }
                        let (index, lanes) = (own + first_tap + tap, start - places.start..end - places.start);
                        let element = first_element + x.element(start - origin, tap);
                        if is_listed {
                            let elements = (element..).step_by(x.stride);
                            lists[index][lanes.clone()].iter_mut().zip(elements).for_each(|(to, at)| *to = at as u32);
                        }
                        taps[index] = Tap {
                            first: element as i64 - (lanes.start * x.stride) as i64,
                            lanes: taps[index].lanes | ((1 << lanes.end) - (1 << lanes.start)),
                            step: if is_listed { LISTED } else { x.stride as u32 },
                        };
                    }
                });
            }
        }
        Ok(Self { images, plane_len: window.elements(), taps, lists })
    }

    /// Fetches what the middle tap sees of a plane.
    pub fn request(&self, plane: usize) {
        let (start, taps) =
            (self.images.planes.as_ptr().wrapping_add(plane * self.plane_len), self.images.window.taps());
        for tap in self.taps[taps / 2..].iter().step_by(taps) {
            prefetch::to_l2(start.wrapping_offset(tap.first as isize).cast());
        }
    }

    /// Makes a panel of `pitch` vectors for each vector of places. It has the taps of one plane after another.
    #[inline(always)]
    pub fn fill<V: Vector>(&self, planes: Range<usize>, panels: &mut [[f32; LANES]], pitch: usize) {
        let (Images { window, planes: all, rounds }, plane_len) = (self.images, self.plane_len);
        let (per_vector, taps) = (window.taps(), &*self.taps);
        assert!(planes.end * plane_len <= all.len() && planes.len() * per_vector <= pitch);
        for first in planes.clone().step_by(TOGETHER) {
            let (count, start) = (TOGETHER.min(planes.end - first), first * plane_len);
            for (vector, own) in taps.chunks(per_vector).enumerate() {
                let rows = &mut panels[vector * pitch + (first - planes.start) * per_vector..][..count * per_vector];
                for (number, &tap) in own.iter().enumerate() {
                    let (at, inside, to) =
                        (start as i64 + tap.first, mask::<V>(tap.lanes), rows[number..].as_mut_ptr());
                    // A load may reach into other planes, but not out of all of them.
                    let fits =
                        at >= 0 && at as usize + (count - 1) * plane_len + LANES * tap.step as usize <= all.len();
                    let from = inlined!(|plane: usize| {
                        let from = all.as_ptr().wrapping_add(at as usize + plane * plane_len);
                        prefetch::to_l2(from.wrapping_add(TOGETHER * plane_len).cast());
                        from.cast::<u8>()
                    });
                    // SAFETY: there is a row for each tap of each plane, the loads fit, and the listed elements lie
                    // inside a plane.
                    unsafe {
                        let put = inlined!(
                            |plane: usize, values: V| (values & inside).store(to.add(plane * per_vector).cast())
                        );
                        match tap.step {
                            1 if fits => (0..count).for_each(inlined!(|plane| put(plane, V::load(from(plane))))),
                            2 if fits => {
                                (0..count).for_each(inlined!(|plane| put(plane, V::load_pairs(from(plane))[0])))
                            }
                            _ => {
                                let list = if tap.step == LISTED {
                                    self.lists[vector * per_vector + number]
                                } else {
                                    tap.list()
                                };
                                for plane in 0..count {
                                    put(
                                        plane,
                                        V::gather(bytemuck::cast_slice(&all[start + plane * plane_len..]), &list),
                                    );
                                }
                            }
                        }
                    }
                }
                if rounds {
                    for row in rows {
                        *row = rounded(V::from_floats(row)).floats();
                    }
                }
            }
        }
    }
}

/// All ones in each lane whose bit is set.
#[inline(always)]
pub(super) fn mask<V: Vector>(lanes: u32) -> V {
    V::zero().less_floats((V::splat(lanes) & V::from_words(&LANE_BITS)).to_floats())
}

impl Tap {
    #[inline(always)]
    fn list(self) -> [u32; LANES] {
        let mut list = [0; LANES];
        for lane in 0..LANES {
            let element = (self.first as u32).wrapping_add(lane as u32 * self.step);
            list[lane] = if self.lanes & LANE_BITS[lane] == 0 { 0 } else { element };
        }
        list
    }
}

/// To the nearest F16.
#[inline(always)]
pub(super) fn rounded<V: Vector>(values: V) -> V {
    crate::simd::floats::F32x16::<V>::from_f16(&values.floats_to_f16()).0
}
