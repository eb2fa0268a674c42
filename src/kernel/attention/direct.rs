//! Attention for a few queries, which is bound by memory: it streams through a segment's keys and then its values, as
//! they are stored. The lanes run along a key.

use std::ops::Range;

use super::Groups;
use super::merge::{Merger, Softmax};
use super::visibility::{VISIBLE, Visibility};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::matmul::Stored;
use crate::kernel::{Exec, Scratch, View};
use crate::simd::prefetch;
use crate::simd::vector::{BYTES, LANES, Vector};

/// The most rows in a group for which this is the faster way.
pub const MOST_ROWS: usize = 8;
/// Keys that a kernel takes at once: a vector of scores.
const RUN: usize = LANES;
const MOST_SEGMENTS: usize = 64;

type Floats = [f32; LANES];

pub fn attend<V: Vector>(exec: &Exec, groups: &Groups) -> Result<()> {
    let problem = groups.problem;
    let (batches, visibility) = (problem.queries.shape()[3], Visibility::new::<RUN>(exec, problem)?);
    let merger = Merger::new(groups, visibility.extent(), RUN, MOST_SEGMENTS.div_ceil(batches))?;
    let widths = problem.keys.shape()[0] + problem.values.shape()[0];
    let cost = (merger.runs(0).len() + 1) * RUN * widths * (groups.rows + 2) / 3;
    exec.workers.for_ranges_writing(
        &[groups.output],
        batches * merger.segments * groups.count,
        cost,
        |mut items| {
            // A cache usually interleaves its heads, so the groups of a segment are best walked together.
            while !items.is_empty() {
                let (piece, first) = (items.start / groups.count, items.start % groups.count);
                let (batch, segment) = (piece / merger.segments, piece % merger.segments);
                let together = first..groups.count.min(first + items.len());
                items.start += together.len();
                attend_segment::<V>(groups, &visibility, &merger, [batch, segment], together)?;
            }
            Ok(())
        },
    )?;
    merger.finish(exec)
}

fn attend_segment<V: Vector>(
    groups: &Groups,
    visibility: &Visibility,
    merger: &Merger,
    [batch, segment]: [usize; 2],
    together: Range<usize>,
) -> Result<()> {
    let (problem, runs, count) = (groups.problem, merger.runs(segment), together.len() * groups.rows);
    let rows = || together.clone().flat_map(|group| (0..groups.rows).map(move |row| groups.row(batch, group, row)));
    let (width, value_width) = (problem.keys.shape()[0], problem.values.shape()[0]);
    let (vectors, value_vectors) = (width.div_ceil(LANES), value_width.div_ceil(LANES));

    let mut queries = Scratch::filled([0.0; LANES], count * vectors)?;
    let mut flags = Scratch::filled(0u8, together.len() * runs.len())?;
    for (index, (row, query)) in rows().zip(queries.chunks_mut(vectors)).enumerate() {
        problem.read_query(row, &mut query.as_flattened_mut()[..width])?;
        let of_group = &mut flags[index / groups.rows * runs.len()..];
        of_group.iter_mut().zip(&visibility.of(row)[runs.clone()]).for_each(|(all, own)| *all |= own);
    }
    let walk = Walk { groups, batch, together: together.clone(), first_run: runs.start, flags: &flags };
    let mut scores = Scratch::filled([0.0; LANES], count * runs.len())?;
    walk.over::<V, true>(problem.keys, &mut queries, &mut scores)?;
    problem.cap(scores.as_flattened_mut());

    let keys = runs.start * RUN..problem.key_count().min(runs.end * RUN);
    let (mut biases, mut softmaxes) = (Scratch::<Floats>::new(runs.len())?, Scratch::<[f32; 2]>::new(count)?);
    for (index, row) in rows().enumerate() {
        problem.read_biases(row, keys.clone(), biases.as_flattened_mut())?;
        softmaxes[index] = weigh::<V>(&mut scores[index * runs.len()..][..runs.len()], &biases);
    }

    let mut sums = Scratch::filled([0.0; LANES], count * value_vectors)?;
    walk.over::<V, false>(problem.values, &mut sums, &mut scores)?;
    for ((row, sums), &[top, total]) in rows().zip(sums.chunks_mut(value_vectors)).zip(softmaxes.iter()) {
        // SAFETY: each group of a segment goes to one task.
        unsafe { merger.deliver(row, segment, Softmax { top, total }, &mut sums.as_flattened_mut()[..value_width])? };
    }
    Ok(())
}

/// Turns scores into weights, and returns their top and their total.
fn weigh<V: Vector>(scores: &mut [Floats], biases: &[Floats]) -> [f32; 2] {
    V::enter(
        #[inline(always)]
        || {
            let mut tops = V::splat_float(Softmax::EMPTY.top);
            for (score, bias) in scores.iter_mut().zip(biases) {
                let biased = V::from_floats(score).add_floats(V::from_floats(bias));
                (*score, tops) = (biased.floats(), biased.max_floats(tops));
            }
            let top = tops.floats().into_iter().fold(f32::MIN, |top, lane| if lane > top { lane } else { top });
            let mut total = V::zero();
            for score in scores {
                let weight = V::from_floats(score).sub_floats(V::splat_float(top)).exp_nonpositive();
                (*score, total) = (weight.floats(), total.add_floats(weight));
            }
            [top, V::sum_each([total; 4])[0]]
        },
    )
}

/// The visible runs of a segment, for some groups.
struct Walk<'a> {
    groups: &'a Groups<'a>,
    batch: usize,
    together: Range<usize>,
    first_run: usize,
    /// For each group, the flags of each run. The thread count decides which groups are walked together, so a group
    /// must not read a run because another one sees it.
    flags: &'a [u8],
}

impl Walk<'_> {
    /// For `KEYS`, sets the scores from the queries in `operands`. Otherwise adds the values, weighted by them, to `operands`.
    fn over<V: Vector, const KEYS: bool>(
        &self,
        cache: View,
        operands: &mut [Floats],
        scores: &mut [Floats],
    ) -> Result<()> {
        let (problem, rows, width) = (self.groups.problem, self.groups.rows, cache.shape()[0]);
        let runs = self.flags.len() / self.together.len();
        let sees = |group: usize, run: usize| self.flags[group * runs + run] & VISIBLE != 0;
        let (vectors, stride) = (width.div_ceil(LANES), cache.layout.strides[1]);
        let in_place = cache.layout.has_contiguous_rows() && width.is_multiple_of(LANES);
        let (kernel, in_place): (unsafe fn(&RunProduct), _) = match cache.dtype() {
            Type::F16 if in_place => (RunProduct::run::<V, half::f16, KEYS>, true),
            Type::BF16 if in_place => (RunProduct::run::<V, half::bf16, KEYS>, true),
            dtype => (RunProduct::run::<V, f32, KEYS>, in_place && dtype == Type::F32),
        };
        let mut staged = Scratch::filled([0.0; LANES], if in_place { 0 } else { RUN * vectors })?;
        let planes: Vec<_> = self.together.clone().map(|group| self.groups.plane(cache, self.batch, group)).collect();
        assert!(operands.len() == planes.len() * rows * vectors && scores.len() == planes.len() * rows * runs);

        for run in (0..runs).filter(|&run| (0..planes.len()).any(|group| sees(group, run))) {
            // Any row will do for a key that does not exist, since it weighs nothing.
            let stored: [usize; RUN] = std::array::from_fn(|lane| {
                let key = (self.first_run + run) * RUN + lane;
                if key < problem.key_count() { problem.stored_at(key, self.batch).unwrap_or(0) } else { 0 }
            });
            let offsets =
                std::array::from_fn(|lane| if in_place { stored[lane] * stride } else { lane * vectors * BYTES });
            for (index, plane) in planes.iter().enumerate().filter(|&(group, _)| sees(group, run)) {
                for (&row, floats) in stored.iter().zip(staged.chunks_mut(vectors)) {
                    let next = plane.data.wrapping_add((row + RUN).wrapping_mul(stride));
                    (0..cache.dtype().row_bytes(width))
                        .step_by(BYTES)
                        .for_each(|offset| prefetch::to_l2(next.wrapping_add(offset)));
                    plane.read([row, 0, 0], 0, &mut floats.as_flattened_mut()[..width])?;
                }
                let product = RunProduct {
                    cache: if in_place { plane.data.cast_const() } else { staged.as_ptr().cast() },
                    offsets: &offsets,
                    ahead: if in_place { RUN.wrapping_mul(stride) } else { 0 },
                    vectors,
                    rows,
                    operands: operands[index * rows * vectors..].as_mut_ptr(),
                    scores: scores[index * rows * runs + run..].as_mut_ptr(),
                    runs,
                };
                // SAFETY: each offset leads to a whole row of the kernel's type, and the assertion covers the rest.
                unsafe { kernel(&product) };
            }
        }
        Ok(())
    }
}

/// One run of keys or values against the rows of one group.
#[derive(Clone, Copy)]
struct RunProduct<'a> {
    cache: *const u8,
    offsets: &'a [usize; RUN],
    /// Bytes from a key to the one that is requested from memory meanwhile.
    ahead: usize,
    /// Vectors in a key.
    vectors: usize,
    rows: usize,
    /// The query or the sums of each row.
    operands: *mut Floats,
    /// The first row's vector of scores. Those of the other rows are `runs` apart.
    scores: *mut Floats,
    runs: usize,
}

impl RunProduct<'_> {
    /// # Safety
    /// The pointers are valid as described, and the cache holds `T`.
    unsafe fn run<V: Vector, T: Stored, const KEYS: bool>(product: &RunProduct) {
        let mut product = *product;
        V::enter(
            #[inline(always)]
            move || {
                while product.rows > 0 {
                    // SAFETY: the caller's promise.
                    let done = unsafe {
                        match product.rows {
                            1 => product.tile::<V, T, KEYS, 1, 4>(),
                            2 => product.tile::<V, T, KEYS, 2, 2>(),
                            3 | 5 | 6 => product.tile::<V, T, KEYS, 3, 1>(),
                            _ => product.tile::<V, T, KEYS, 4, 1>(),
                        }
                    };
                    (product.rows, product.ahead) = (product.rows - done, 0);
                    product.operands = product.operands.wrapping_add(done * product.vectors);
                    product.scores = product.scores.wrapping_add(done * product.runs);
                }
            },
        )
    }

    /// Keeps up to four sums in registers: `ROWS` by `SPAN` keys, or by `SPAN` vectors of the values.
    #[inline(always)]
    unsafe fn tile<V: Vector, T: Stored, const KEYS: bool, const ROWS: usize, const SPAN: usize>(&self) -> usize {
        // SAFETY: the promise to `run`.
        unsafe {
            if KEYS {
                for first in (0..RUN).step_by(SPAN) {
                    self.score::<V, T, ROWS, SPAN>(first);
                }
                return ROWS;
            }
            for first in 0..self.vectors / SPAN {
                self.add::<V, T, ROWS, SPAN>(first * SPAN);
            }
            for first in self.vectors / SPAN * SPAN..self.vectors {
                self.add::<V, T, ROWS, 1>(first);
            }
        }
        ROWS
    }

    #[inline(always)]
    unsafe fn score<V: Vector, T: Stored, const ROWS: usize, const SPAN: usize>(&self, first: usize) {
        let mut sums = [V::zero(); 4];
        // SAFETY: the promise to `run`.
        unsafe {
            for vector in 0..self.vectors {
                for key in 0..SPAN {
                    let from = self.cache.add(self.offsets[first + key] + vector * LANES * T::BYTES);
                    prefetch::to_l2(from.wrapping_add(self.ahead));
                    let elements = T::load::<V>(from);
                    for row in 0..ROWS {
                        let query = V::from_floats(&*self.operands.add(row * self.vectors + vector));
                        sums[row * SPAN + key] = elements.mul_add_floats(query, sums[row * SPAN + key]);
                    }
                }
            }
            let sums = V::sum_each(sums);
            for row in 0..ROWS {
                (&mut *self.scores.add(row * self.runs))[first..first + SPAN]
                    .copy_from_slice(&sums[row * SPAN..][..SPAN]);
            }
        }
    }

    #[inline(always)]
    unsafe fn add<V: Vector, T: Stored, const ROWS: usize, const SPAN: usize>(&self, first: usize) {
        let mut sums = [[V::zero(); SPAN]; ROWS];
        // SAFETY: the promise to `run`.
        unsafe {
            for key in 0..RUN {
                let from = self.cache.add(self.offsets[key] + first * LANES * T::BYTES);
                for vector in 0..SPAN {
                    let from = from.add(vector * LANES * T::BYTES);
                    if (vector * LANES * T::BYTES).is_multiple_of(BYTES) {
                        prefetch::to_l2(from.wrapping_add(self.ahead));
                    }
                    let elements = T::load::<V>(from);
                    for row in 0..ROWS {
                        let weight = V::splat_float((*self.scores.add(row * self.runs))[key]);
                        sums[row][vector] = elements.mul_add_floats(weight, sums[row][vector]);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..SPAN {
                    let total = &mut *self.operands.add(row * self.vectors + first + vector);
                    *total = V::from_floats(total).add_floats(sums[row][vector]).floats();
                }
            }
        }
    }
}
