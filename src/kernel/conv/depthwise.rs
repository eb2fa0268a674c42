//! Windows that see one plane each: depthwise convolutions, and pooling by the maximum. The lanes are places in a row.
//!
//! A block of each plane is first *staged*: copied with its padding, and with each row sorted into one *phase* for each
//! step of the stride. Every tap is then a plain load at a fixed distance.

use std::ops::Range;

use super::finish::Output;
use super::taps::{mask, rounded};
use super::{Images, flat, part_of, shares_places};
use crate::error::Result;
use crate::kernel::sliding::{Axis, Window};
use crate::kernel::{Epilogue, Exec, Path, Scratch, ViewMut};
use crate::simd::prefetch;
use crate::simd::vector::{self, LANES, Selector, Vector};

/// The floats that are staged at a time, unless a few rows have more. They stay in L1.
const STAGED: usize = 3072;
const MOST_STAGED: usize = 1 << 18;
/// Longer rows are cut.
const MOST_COLUMNS: usize = 1024;
const FEWEST_ROWS: usize = 4;
/// Vectors that share each weight.
const TOGETHER: usize = 4;

/// Whether [`depthwise`] and [`largest`] take this window.
pub fn takes_planes(window: &Window) -> bool {
    let Window { x, y, z } = window;
    let is_flat = (z.input, z.taps, z.places, z.pad) == (1, 1, 1, 0);
    let staged =
        reach(y, FEWEST_ROWS).saturating_mul(x.stride.saturating_mul(phase_len(x, x.places.min(MOST_COLUMNS))));
    super::takes(window) && is_flat && staged <= MOST_STAGED
}

/// `output` is `[places, channels, images]`, and `filters` has the taps of each channel. The padding counts as zeros.
pub fn depthwise(exec: &Exec, images: Images, filters: &[f32], output: ViewMut, epilogue: &Epilogue) -> Result<()> {
    assert!(filters.len() == images.window.taps() * output.shape()[1]);
    run(exec, images, Some(filters), &Output::new(output, epilogue))
}

/// The greatest element under each window, or NaN if there is one. The padding is left out.
pub fn largest(exec: &Exec, images: Images, output: ViewMut) -> Result<()> {
    run(exec, images, None, &Output::new(output, &Epilogue::default()))
}

/// The elements that so many places see.
fn reach(axis: &Axis, places: usize) -> usize {
    (places - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
}

fn phase_len(x: &Axis, places: usize) -> usize {
    reach(x, places).div_ceil(x.stride).next_multiple_of(LANES)
}

fn run(exec: &Exec, images: Images, filters: Option<&[f32]>, output: &Output) -> Result<()> {
    let (window @ Window { x, y, .. }, [places, channels, count, _]) = (images.window, output.view.shape());
    assert!(takes_planes(window) && places == window.places());
    assert!(images.planes.len() == window.elements() * channels * count);
    if output.view.layout.is_empty() {
        return Ok(());
    }
    if let Some(filters) = filters.filter(|_| flat::takes(images)) {
        Path::FlatDepthwise.note();
        return flat::run(exec, images, filters, output);
    }
    if filters.is_some() { Path::StagedDepthwise } else { Path::StagedMaximum }.note();
    // A block is whole rows or a part of one, so its places are consecutive.
    let across = x.places.div_ceil(MOST_COLUMNS);
    let rows = (STAGED / (y.stride * x.stride * phase_len(x, x.places.div_ceil(across)))).max(FEWEST_ROWS);
    let (planes, level, cost) = (channels * count, exec.level(), places.div_ceil(LANES) * (4 * window.taps() + 32));
    let threads = exec.workers.threads_for(cost.saturating_mul(planes))?;
    let by_planes = count >= threads || (!shares_places(places, count, threads) && planes >= threads);
    let down = y.places.div_ceil(rows).next_multiple_of(if by_planes { 1 } else { threads });
    let down = if across > 1 { y.places } else { down.min(y.places) };
    let (blocks, by_planes) = (across * down, by_planes || across * down < threads);
    let cost = cost.div_ceil(blocks);
    let (items, cost) = if by_planes { (planes, cost * blocks) } else { (blocks, cost * planes) };
    exec.workers.for_ranges_writing(&[output.view], items, cost, |own| {
        let (own_blocks, own_planes) = if by_planes { (0..blocks, own) } else { (own, 0..planes) };
        for block in own_blocks {
            let (columns, rows) = (part_of(x.places, across, block % across), part_of(y.places, down, block / across));
            let block = &mut Block::new(images, columns, rows, filters.is_none())?;
            vector::select_for_floats(level, Item { block, planes: own_planes.clone(), filters, output });
        }
        Ok(())
    })
}

/// One vector of a staged row.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Piece {
    /// The column under the first lane, which may lie outside the row.
    first: i64,
    /// A bit for each lane that lies inside.
    lanes: u64,
}

/// The same places of every plane.
struct Block<'a> {
    images: Images<'a>,
    padding: f32,
    places: Range<usize>,
    /// The staged rows that lie inside the plane, and the element at which the first of them starts.
    inside: Range<usize>,
    first_element: usize,
    pieces: Scratch<Piece>,
    /// The floats that one plane takes, and room for some planes and a vector more.
    staged_len: usize,
    staged: Scratch<f32>,
    /// The distance of each tap in a staged plane.
    taps: Scratch<usize>,
    /// For each vector of places, where it starts in a staged plane and among the block's places.
    vectors: Scratch<[usize; 2]>,
}

impl<'a> Block<'a> {
    fn new(images: Images<'a>, columns: Range<usize>, rows: Range<usize>, is_maximum: bool) -> Result<Self> {
        let (Window { x, y, .. }, padding) = (images.window, if is_maximum { f32::NEG_INFINITY } else { 0.0 });
        let (phase_len, height, top) = (phase_len(x, columns.len()), reach(y, rows.len()), y.offset(rows.start, 0));
        let (pitch, per_row) = (x.stride * phase_len, columns.len().div_ceil(LANES));
        let mut pieces = Scratch::new(pitch / LANES)?;
        let starts = (0..x.stride).flat_map(|phase| (0..phase_len).step_by(LANES).map(move |start| (phase, start)));
        for (piece, (phase, start)) in pieces.iter_mut().zip(starts) {
            let first = x.offset(columns.start + start, 0) + phase as isize;
            let lanes = x.inside(first, x.stride, LANES);
            *piece = Piece { first: first as i64, lanes: (1 << lanes.end) - (1 << lanes.start) };
        }
        let mut taps = Scratch::new(images.window.taps())?;
        for (row, taps) in taps.chunks_mut(x.taps).enumerate() {
            for (tap, right) in taps.iter_mut().zip((0..).step_by(x.dilation)) {
                *tap = row * y.dilation * pitch + right % x.stride * phase_len + right / x.stride;
            }
        }
        let mut vectors = Scratch::new(rows.len() * per_row)?;
        for (row, vectors) in vectors.chunks_mut(per_row).enumerate() {
            for (vector, start) in vectors.iter_mut().zip((0..).step_by(LANES)) {
                *vector = [row * y.stride * pitch + start, row * columns.len() + start];
            }
        }
        let (inside, staged_len) = (y.inside(top, 1, height), height * pitch);
        let first_element = (top + inside.start as isize).max(0) as usize * x.input;
        let staged = Scratch::filled(padding, (STAGED / staged_len).clamp(1, 8) * staged_len + LANES)?;
        let places = rows.start * x.places + columns.start..(rows.end - 1) * x.places + columns.end;
        Ok(Self { images, padding, places, inside, first_element, pieces, staged_len, staged, taps, vectors })
    }

    /// Copies a plane's rows to a slot. Those on the padding never change.
    #[inline(always)]
    fn stage<V: Vector>(&mut self, plane: usize, slot: usize) {
        let (Images { window, planes, rounds }, pitch) = (self.images, LANES * self.pieces.len());
        let (width, stride, rows, padding) = (window.x.input, window.x.stride, self.inside.len(), self.padding);
        if rows == 0 {
            return;
        }
        let staged = &mut self.staged[slot * self.staged_len + self.inside.start * pitch..][..rows * pitch];
        let origin = plane * window.elements() + self.first_element;
        for (index, &Piece { first, lanes }) in self.pieces.iter().enumerate() {
            let (first, inside, to) =
                (origin as i64 + first, mask::<V>(lanes as u32), staged[LANES * index..].as_mut_ptr());
            // A load may reach into other rows and planes, but not out of all of them.
            let fits = first >= 0 && first as usize + (rows - 1) * width + LANES * stride <= planes.len();
            let from = inlined!(|row: usize| planes.as_ptr().wrapping_add(first as usize + row * width).cast::<u8>());
            // SAFETY: each staged row has this piece.
            let put = inlined!(|row: usize, values: V| unsafe {
                inside.blend(values, V::splat_float(padding)).store(to.add(row * pitch).cast())
            });
            match stride {
                // SAFETY: the loads fit.
                1 if fits => (0..rows).for_each(inlined!(|row| put(row, unsafe { V::load(from(row)) }))),
                // SAFETY: as above.
                2 if fits => (0..rows).for_each(inlined!(|row| put(row, unsafe { V::load_pairs(from(row))[0] }))),
                _ => {
                    for row in 0..rows {
                        put(row, V::from_floats(&spaced(planes, first + (row * width) as i64, stride)));
                    }
                }
            }
        }
        if rounds {
            for values in staged.as_chunks_mut().0 {
                *values = rounded(V::from_floats(values)).floats();
            }
        }
    }

    /// Folds the taps of a staged plane, which `step` gets by number, and hands on each vector with its place.
    #[inline(always)]
    fn fold<V: Vector>(&self, slot: usize, step: impl Fn(V, V, usize) -> V, put: impl Fn(usize, V)) {
        let (staged, taps) = (self.staged[slot * self.staged_len..].as_ptr(), &*self.taps);
        for vectors in self.vectors.chunks(TOGETHER) {
            let start = inlined!(|index: usize| staged.wrapping_add(vectors[index.min(vectors.len() - 1)][0]));
            let (starts, mut results) =
                ([start(0), start(1), start(2), start(3)], [V::splat_float(self.padding); TOGETHER]);
            for (tap, &distance) in taps.iter().enumerate() {
                unroll!(index in [0, 1, 2, 3] {
                    // SAFETY: the first lane lies in the staged plane, which at least a vector follows.
                    results[index] = step(results[index], unsafe { V::load(starts[index].add(distance).cast()) }, tap);
                });
            }
            // The next vector overwrites the lanes past the end of a row.
            unroll!(index in [0, 1, 2, 3] {
                if let Some(&[_, place]) = vectors.get(index) {
                    put(place, results[index]);
                }
            });
        }
    }
}

/// Evenly spaced elements, with zeros for those that do not exist.
#[inline(never)]
fn spaced(all: &[f32], first: i64, step: usize) -> [f32; LANES] {
    std::array::from_fn(|lane| all.get((first + (lane * step) as i64) as usize).copied().unwrap_or(0.0))
}

struct Item<'a, 'b> {
    block: &'a mut Block<'b>,
    /// Counted through all images.
    planes: Range<usize>,
    /// Without them, the maximum is taken.
    filters: Option<&'a [f32]>,
    output: &'a Output<'a>,
}

impl Selector for Item<'_, '_> {
    type Output = ();

    fn with<V: Vector>(self) {
        let Self { block, planes, filters, output } = self;
        let (channels, window) = (output.view.shape()[1], block.images.window);
        let (slots, taps) = ((block.staged.len() - LANES) / block.staged_len, window.taps());
        let seen = block.inside.len() * window.x.input.min(LANES * block.pieces.len());
        let mut row = [planes.start % channels, planes.start / channels];
        V::enter(
            #[inline(always)]
            move || {
                for first in planes.clone().step_by(slots) {
                    let some = first..planes.end.min(first + slots);
                    for (slot, plane) in some.clone().enumerate() {
                        block.stage::<V>(plane, slot);
                    }
                    for (slot, plane) in some.enumerate() {
                        let next = (plane + slots) * window.elements() + block.first_element;
                        let next = block.images.planes.as_ptr().wrapping_add(next);
                        (0..seen).step_by(LANES).for_each(|at| prefetch::to_l2(next.wrapping_add(at).cast()));
                        output.request([row[0] + 2, row[1]], block.places.clone());
                        // SAFETY: each block of each plane goes to one task.
                        let run = unsafe { output.run(row, block.places.clone()) };
                        let put = inlined!(|place, values: V| run.put(place, values));
                        match filters.map(|filters| &filters[row[0] * taps..][..block.taps.len()]) {
                            Some(weights) => block.fold(
                                slot,
                                inlined!(|sum, x: V, tap: usize| x.mul_add_floats(V::splat_float(weights[tap]), sum)),
                                put,
                            ),
                            None => block.fold(slot, inlined!(|best, x, _| larger(best, x)), put),
                        }
                        run.close();
                        row = if row[0] + 1 < channels { [row[0] + 1, row[1]] } else { [0, row[1] + 1] };
                    }
                }
            },
        )
    }
}

/// NaN wins.
#[inline(always)]
fn larger<V: Vector>(best: V, x: V) -> V {
    let is_number = x.less_floats(V::splat_float(1.0)) | V::zero().less_floats(x);
    is_number.blend(x.max_floats(best), x)
}
