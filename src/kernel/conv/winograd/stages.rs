//! Transforms sixteen channels or filters at a time. Images lie in planes, so they are transposed on the way in and out.

use std::ops::Range;

use super::formulas::{both_ways, of_inputs, of_sums, of_weights};
use super::guard::{Guard, Margins, Signs, Sizes, middle};
use super::{Job, Lanes, POINTS, Records, SEGMENT, SIDE, Segment, TAPS};
use crate::error::Result;
use crate::kernel::conv::Images;
use crate::kernel::conv::finish::Output;
use crate::kernel::conv::taps::rounded;
use crate::kernel::sliding::Window;
use crate::kernel::{Scratch, View};
use crate::simd::prefetch;
use crate::simd::vector::{BYTES, LANES, Selector, Vector};

/// The elements that a tile sees along each dimension.
const REACH: usize = SIDE + 2;
/// The most elements in a row that a segment sees.
const LINE: usize = SIDE * SEGMENT + 2;

/// Transforms the taps of some channels, which have been read from `rows`.
pub struct Weights<'a> {
    pub rows: View<'a>,
    pub taps: &'a [Lanes],
    /// One for each point.
    pub panels: &'a mut [Lanes],
    pub panel_len: usize,
}

impl Selector for Weights<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        let Self { rows, taps, panels, panel_len } = self;
        assert!((POINTS - 1) * panel_len + taps.len() / TAPS <= panels.len());
        let (row_bytes, stride) = (rows.dtype().row_bytes(taps.len()), rows.layout.strides[1]);
        V::enter(
            #[inline(always)]
            move || {
                for (channel, taps) in taps.as_chunks::<TAPS>().0.iter().enumerate() {
                    // There are as many rows as channels, so each channel requests what follows one of them.
                    let next = rows.data.wrapping_add(channel * stride + row_bytes);
                    (0..row_bytes).step_by(BYTES).for_each(|offset| prefetch::to_l2(next.wrapping_add(offset)));
                    let to = panels[channel..].as_mut_ptr();
                    both_ways(
                        inlined!(|taps| of_weights(taps)),
                        inlined!(|x, y| V::from_floats(&taps[3 * y + x])),
                        // SAFETY: asserted above.
                        inlined!(|x, y, point: V| unsafe { point.store(to.add((REACH * y + x) * panel_len).cast()) }),
                    );
                }
            },
        )
    }
}

/// Transforms what a segment sees of some channels.
pub struct Inputs<'a> {
    images: Images<'a>,
    channels: usize,
    some: Range<usize>,
    segment: Segment,
    records: Records,
    to: (*mut f32, *mut Margins),
    room: &'a mut [Lanes],
}

impl<'a> Inputs<'a> {
    pub fn room() -> Result<Scratch<Lanes>> {
        Scratch::new(REACH * LINE)
    }

    /// # Safety
    /// `to` is the first point's record and the margins of the segment's first tile. No other task has the segment's.
    pub unsafe fn new(
        images: Images<'a>,
        channels: usize,
        some: Range<usize>,
        segment: Segment,
        records: Records,
        to: (*mut f32, *mut Margins),
        room: &'a mut [Lanes],
    ) -> Self {
        Self { images, channels, some, segment, records, to, room }
    }

    /// Fills a line of the room from each row that the segment sees of up to sixteen channels. The padding gives zeros.
    #[inline(always)]
    fn gather<V: Vector>(&mut self, channels: Range<usize>) {
        let (Images { window, planes, rounds }, Segment { image, row, columns }) = (self.images, &self.segment);
        let (Window { x, y, .. }, plane_len, len) = (window, window.elements(), SIDE * columns.len() + 2);
        let planes = &planes[(image * self.channels + channels.start) * plane_len..][..channels.len() * plane_len];
        let left = x.offset(SIDE * columns.start, 0);
        let [start, end] = [-left, x.input as isize - left].map(|at| at.clamp(0, len as isize) as usize);
        for (line, room) in self.room.chunks_mut(LINE).enumerate() {
            let (at, room) = (y.offset(SIDE * row, line), &mut room[..len]);
            if !(0..y.input as isize).contains(&at) || start == end {
                room.fill([0.0; LANES]);
                continue;
            }
            for outside in (0..start).chain(end..len) {
                room[outside] = V::zero().floats();
            }
            let room = &mut room[start..end];
            let from = &planes[at as usize * x.input + (left + start as isize) as usize..];
            if channels.len() == LANES && room.len() >= 4 {
                // Eight planes at a time: their lines may all fall into one set of the cache.
                for half in [0, 8] {
                    for plane in LANES + half..LANES + half + 8 {
                        let next = from.as_ptr().wrapping_add(plane * plane_len);
                        (0..room.len()).step_by(LANES).for_each(|at| prefetch::to_l2(next.wrapping_add(at).cast()));
                    }
                    for first in (0..room.len()).step_by(4).map(|first| first.min(end - start - 4)) {
                        let (from, to) = (from[half * plane_len + first..].as_ptr(), room[first..].as_mut_ptr());
                        // SAFETY: each of the eight planes has these four elements, and the room four vectors.
                        unsafe {
                            V::transpose_8x4(from.cast(), 4 * plane_len, to.cast::<f32>().add(half).cast(), BYTES)
                        };
                    }
                }
            } else {
                for (element, lanes) in room.iter_mut().enumerate() {
                    *lanes = [0.0; LANES];
                    (0..channels.len()).for_each(|plane| lanes[plane] = from[plane * plane_len + element]);
                }
            }
            if rounds {
                for lanes in room {
                    *lanes = rounded(V::from_floats(lanes)).floats();
                }
            }
        }
    }
}

impl Selector for Inputs<'_> {
    type Output = ();

    fn with<V: Vector>(mut self) {
        V::enter(
            #[inline(always)]
            move || {
                let Records { depth, pitch, .. } = self.records;
                let (Window { x, y, .. }, tiles) = (self.images.window, self.segment.columns.len());
                let ([upper, lower], mut sizes) = (middle(y, self.segment.row), [Sizes::<V>::zero(); SEGMENT]);
                for first in self.some.clone().step_by(LANES) {
                    self.gather::<V>(first..self.some.end.min(first + LANES));
                    for tile in 0..tiles {
                        let seen = &self.room[SIDE * tile..][..(REACH - 1) * LINE + REACH];
                        let to = self.to.0.wrapping_add(tile * depth + first - self.some.start);
                        both_ways(
                            inlined!(|elements| of_inputs(elements)),
                            inlined!(|x, y| V::from_floats(&seen[y * LINE + x])),
                            // SAFETY: the promise to `new`, and a record is whole vectors.
                            inlined!(|x, y, point: V| unsafe { point.store(to.add((REACH * y + x) * pitch).cast()) }),
                        );
                        // SAFETY: the points have just been written.
                        let point = inlined!(|number: usize| unsafe { V::load(to.add(number * pitch).cast()) });
                        let element = inlined!(|x: usize, y: usize| V::from_floats(&seen[y * LINE + x]));
                        let [left, right] = middle(x, self.segment.columns.start + tile);
                        sizes[tile].add(
                            [point(0), point(REACH - 1), point(POINTS - REACH), point(POINTS - 1)],
                            [element(left, upper), element(right, upper), element(left, lower), element(right, lower)],
                        );
                    }
                }
                for (tile, sizes) in sizes[..tiles].iter().enumerate() {
                    // SAFETY: the promise to `new`.
                    unsafe { self.to.1.add(tile).write(sizes.margins()) };
                }
            },
        )
    }
}

/// Turns the sums of a segment into its places, for up to sixteen filters, and shows them to the guard.
pub struct Sums<'a> {
    window: &'a Window,
    output: &'a Output<'a>,
    guard: &'a Guard<'a>,
    filters: Range<usize>,
    tolerance: Lanes,
    segment: Segment,
    /// For each point, a vector for each tile.
    sums: &'a [Lanes],
    pitch: usize,
    room: &'a mut [Lanes],
}

impl<'a> Sums<'a> {
    /// A whole vector of places can be read from any place of a segment.
    pub fn room() -> Result<Scratch<Lanes>> {
        Scratch::new(SIDE * SIDE * SEGMENT + LANES)
    }

    /// # Safety
    /// No other task has the segment's places of these filters.
    pub unsafe fn new(
        job: &Job<'a>,
        filters: Range<usize>,
        tolerance: Lanes,
        segment: Segment,
        sums: &'a [Lanes],
        pitch: usize,
        room: &'a mut [Lanes],
    ) -> Self {
        assert!((POINTS - 1) * pitch + segment.columns.len() <= sums.len());
        let Job { images: Images { window, .. }, output, guard, .. } = *job;
        Self { window, output, guard, filters, tolerance, segment, sums, pitch, room }
    }

    /// Moves the places that start at vector `from` of the room to the output.
    #[inline(always)]
    fn scatter<V: Vector>(&self, from: usize, places: Range<usize>) {
        for first in (0..self.filters.len()).step_by(4) {
            let count = 4.min(self.filters.len() - first);
            let row = inlined!(|index: usize| [self.filters.start + first + index.min(count - 1), self.segment.image]);
            // SAFETY: the promise to `new`. Runs past the count are not used.
            let run = inlined!(|index: usize| unsafe { self.output.run(row(index), places.clone()) });
            let runs = [run(0), run(1), run(2), run(3)];
            for at in (0..places.len()).step_by(LANES) {
                let rows = self.room[from + at..][..LANES].as_flattened();
                // SAFETY: each of the sixteen rows has these four lanes.
                let columns = unsafe { V::load_columns(rows[first..].as_ptr().cast(), BYTES) };
                unroll!(index in [0, 1, 2, 3] {
                    if index < count {
                        runs[index].put(at, columns[index]);
                    }
                });
            }
            runs[..count].iter().for_each(|run| run.close());
        }
    }
}

impl Selector for Sums<'_> {
    type Output = Result<()>;

    fn with<V: Vector>(self) -> Result<()> {
        V::enter(
            #[inline(always)]
            move || {
                let (Window { x, y, .. }, Segment { image, row, columns }) = (self.window, &self.segment);
                let (left, top) = (SIDE * columns.start, SIDE * row);
                let (width, height) = (x.places.min(SIDE * columns.end) - left, SIDE.min(y.places - top));
                // Whole rows follow one another in the output.
                let (runs, len) = if width == x.places { (1, height * width) } else { (height, width) };
                let places = inlined!(|run: usize| (top + run) * x.places + left..(top + run) * x.places + left + len);
                let mut requests = (0..runs * self.filters.len()).map(|n| (n / runs, n % runs));
                let share = (runs * self.filters.len()).div_ceil(columns.len());
                // From the right, so that the places past the end of a row are overwritten by the start of the next.
                for tile in (0..columns.len()).rev() {
                    for (filter, run) in requests.by_ref().take(share) {
                        self.output.request([self.filters.start + filter, *image], places(run));
                    }
                    let (sums, room) = (self.sums[tile..].as_ptr(), self.room[SIDE * tile..].as_mut_ptr());
                    // SAFETY: `new` has checked the sums.
                    let sum = inlined!(|point: usize| unsafe { V::load(sums.add(point * self.pitch).cast()) });
                    both_ways(
                        inlined!(|sums| of_sums(sums)),
                        inlined!(|x, y| sum(REACH * y + x)),
                        // SAFETY: the room holds four rows of the widest segment.
                        inlined!(|x, y, value: V| unsafe { value.store(room.add(y * width + x).cast()) }),
                    );
                    // SAFETY: these have just been written.
                    let result = inlined!(|x: usize, y: usize| unsafe { V::load(room.add(y * width + x).cast()) });
                    let (size, tolerance) = ([SIDE.min(width - SIDE * tile), height], V::from_floats(&self.tolerance));
                    // Whole tiles get code without loops.
                    let signs = match size {
                        [SIDE, SIDE] => Signs::of(sum, result, [SIDE; 2], tolerance),
                        _ => Signs::of(sum, result, size, tolerance),
                    };
                    if let Some(signs) = &signs {
                        let (filters, results) = (self.filters.clone(), &self.room[SIDE * tile..]);
                        self.guard.check_results(signs, (&self.segment, tile), filters, results, width)?;
                    }
                }
                for run in 0..runs {
                    self.scatter::<V>(run * width, places(run));
                }
                Ok(())
            },
        )
    }
}
