//! Attention for a few queries: it streams through a segment's keys and then its values, as they are stored.

use std::marker::PhantomData;
use std::ops::Range;

use super::cached::{self, Cached, ForCache, Plain};
use super::merge::{Merger, Softmax};
use super::run::{Floats, RUN, RunProduct, TILE_ROWS};
use super::visibility::{VISIBLE, Visibility};
use super::{Attention, Groups};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Exec, Path, Scratch, View};
use crate::simd::prefetch;
use crate::simd::vector::{BYTES, LANES, Vector};

const MOST_SEGMENTS: usize = 64;
/// Below this many runs, starting and merging a segment is a noticeable part of it.
const SEGMENT_RUNS: usize = 16;
/// The first few segments may be half as long, so that many threads find work early in a context.
const SHORT_SEGMENTS: usize = 4;
/// No level takes tiles for this few rows in a group.
pub const ALWAYS_STREAMED_ROWS: usize = 8;
const LONG_CACHE: usize = 256;

/// The most rows in a group for which this is the faster way. Tiles convert a long cache of floats for too few rows, but
/// decode a quantized one less often.
pub fn most_rows<V: Vector>(problem: &Attention) -> usize {
    match V::MANY_REGISTERS {
        true => 24,
        false if problem.keys.dtype().is_float() && problem.key_count() >= LONG_CACHE => 40,
        false => ALWAYS_STREAMED_ROWS,
    }
}

pub fn attend<V: Vector>(exec: &Exec, groups: &Groups) -> Result<()> {
    let problem = groups.problem;
    Path::StreamedLongCache.note_if(groups.rows > ALWAYS_STREAMED_ROWS && problem.key_count() >= LONG_CACHE);
    let (batches, visibility) = (problem.queries.shape()[3], Visibility::new::<RUN>(exec, problem)?);
    let runs = visibility.extent();
    let segments = (runs.len() / SEGMENT_RUNS).max(SHORT_SEGMENTS.min(2 * runs.len() / SEGMENT_RUNS));
    let merger = Merger::new(groups, runs, segments.min(MOST_SEGMENTS.div_ceil(batches)))?;

    // An item is one tile of a group's rows against one segment.
    let (tiles, widths) = (groups.rows.div_ceil(TILE_ROWS), problem.keys.shape()[0] + problem.values.shape()[0]);
    let (in_segment, cost) =
        (groups.count * tiles, (merger.runs(0).len() + 2) * RUN * widths * (groups.rows + 2) / 3 / tiles);
    let first_row = |tile: usize| tile / tiles * groups.rows + share(groups.rows, tiles, tile % tiles).start;
    exec.workers.for_ranges_writing(&[groups.output], batches * merger.segments * in_segment, cost, |mut items| {
        // A cache usually interleaves its heads, so the groups of a segment are best walked together.
        while !items.is_empty() {
            let (piece, first) = (items.start / in_segment, items.start % in_segment);
            let (batch, segment, end) =
                (piece / merger.segments, piece % merger.segments, in_segment.min(first + items.len()));
            items.start += end - first;
            attend_segment::<V>(groups, &visibility, &merger, [batch, segment], first_row(first)..first_row(end))?;
        }
        Ok(())
    })?;
    merger.finish(exec)
}

/// `own` counts through the rows of all groups.
fn attend_segment<V: Vector>(
    groups: &Groups,
    visibility: &Visibility,
    merger: &Merger,
    [batch, segment]: [usize; 2],
    own: Range<usize>,
) -> Result<()> {
    let (problem, runs, count) = (groups.problem, merger.runs(segment), own.len());
    let rows = || own.clone().map(|row| groups.row(batch, row / groups.rows, row % groups.rows));
    let (width, value_width) = (problem.keys.shape()[0], problem.values.shape()[0]);
    let (vectors, value_vectors) = (width.div_ceil(LANES), value_width.div_ceil(LANES));

    let together = own.start / groups.rows..own.end.div_ceil(groups.rows);
    let mut flags = Scratch::filled(0u8, together.len() * runs.len())?;
    for (group, flags) in together.clone().zip(flags.chunks_mut(runs.len().max(1))) {
        // The heads of a query usually share their row of the mask.
        let step = if problem.mask.is_none_or(|mask| mask.shape()[2] == 1) { groups.heads } else { 1 };
        for row in (0..groups.rows).step_by(step).map(|row| groups.row(batch, group, row)) {
            flags.iter_mut().zip(&visibility.of(row)[runs.clone()]).for_each(|(all, own)| *all |= own);
        }
    }
    let [keys, values] = [problem.keys, problem.values]
        .map(|cache| together.clone().map(|group| groups.plane(cache, batch, group)).collect::<Vec<_>>());
    let walk = Walk { groups, batch, own: own.clone(), runs: runs.clone(), flags: &flags };

    let mut queries = Scratch::filled([0.0; LANES], count * vectors)?;
    for (row, query) in rows().zip(queries.chunks_mut(vectors)) {
        problem.read_query(row, &mut query.as_flattened_mut()[..width])?;
    }
    let mut scores = Scratch::filled([0.0; LANES], count * runs.len())?;
    walk.over::<V, true>(&keys, Some(&values), &mut queries, &mut scores)?;
    problem.cap(scores.as_flattened_mut());

    let keys = runs.start * RUN..problem.key_count().min(runs.end * RUN);
    let (mut biases, mut softmaxes) = (Scratch::<Floats>::new(runs.len())?, Scratch::<[f32; 2]>::new(count)?);
    for (index, row) in rows().enumerate() {
        problem.read_biases(row, keys.clone(), biases.as_flattened_mut())?;
        softmaxes[index] = weigh::<V>(&mut scores[index * runs.len()..][..runs.len()], &biases);
    }

    let mut sums = Scratch::filled([0.0; LANES], count * value_vectors)?;
    walk.over::<V, false>(&values, None, &mut sums, &mut scores)?;
    for ((row, sums), &[top, total]) in rows().zip(sums.chunks_mut(value_vectors)).zip(softmaxes.iter()) {
        // SAFETY: each row of a segment goes to one task.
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

/// The visible runs of a segment, for some rows of some groups.
struct Walk<'a> {
    groups: &'a Groups<'a>,
    batch: usize,
    own: Range<usize>,
    runs: Range<usize>,
    /// For each group, the flags of each run. The thread count decides which rows are walked together, so what a row
    /// reads must depend on its whole group and on no other.
    flags: &'a [u8],
}

impl Walk<'_> {
    /// Groups and runs count from the walk's first.
    fn sees(&self, group: usize, run: usize) -> bool {
        self.flags[group * self.runs.len() + run] & VISIBLE != 0
    }

    fn next_seen_run(&self, from: usize) -> Option<usize> {
        (from..self.runs.len()).find(|&run| (0..self.flags.len() / self.runs.len()).any(|group| self.sees(group, run)))
    }

    /// Where the keys of a run lie. Any row will do for a key that does not exist, since it weighs nothing.
    fn stored(&self, run: usize) -> [usize; RUN] {
        let (problem, first) = (self.groups.problem, (self.runs.start + run) * RUN);
        let count = problem.key_count();
        std::array::from_fn(|lane| {
            if first + lane < count { problem.stored_at(first + lane, self.batch).unwrap_or(0) } else { 0 }
        })
    }

    /// Where a run starts, in the first of the planes.
    fn address(&self, planes: &[View], run: usize) -> usize {
        let row = self.groups.problem.stored_at((self.runs.start + run) * RUN, self.batch).unwrap_or(0);
        planes[0].data.addr().wrapping_add(row.wrapping_mul(planes[0].layout.strides[1]))
    }

    /// For `KEYS`, sets the scores from the queries in `operands`. Otherwise adds the values, weighted by them, to
    /// `operands`. The walk over `following` comes next.
    fn over<V: Vector, const KEYS: bool>(
        &self,
        planes: &[View],
        following: Option<&[View]>,
        operands: &mut [Floats],
        scores: &mut [Floats],
    ) -> Result<()> {
        let (layout, runs, rows) = (planes[0].layout, self.runs.len(), self.groups.rows);
        let (width, stride) = (layout.shape[0], layout.strides[1]);
        struct Kernel<V, const KEYS: bool>(PhantomData<V>);
        impl<V: Vector, const KEYS: bool> ForCache for Kernel<V, KEYS> {
            type Output = unsafe fn(&RunProduct);
            fn with<T: Cached>(self) -> Self::Output {
                RunProduct::run::<V, T, KEYS>
            }
        }
        let (vectors, kernel) = (width.div_ceil(LANES), cached::select(planes[0], Kernel::<V, KEYS>(PhantomData)));
        let (in_place, kernel) = (kernel.is_some(), kernel.unwrap_or(RunProduct::run::<V, Plain<f32>, KEYS>));
        Path::StreamedBlocks.note_if(in_place && layout.dtype.is_quantized());
        Path::StagedCache.note_if(!in_place);
        let mut staged = Scratch::filled([0.0; LANES], if in_place { 0 } else { RUN * vectors })?;
        assert!(operands.len() == self.own.len() * vectors && scores.len() == self.own.len() * runs);

        let first_group = self.own.start / rows;
        let mut next = self.next_seen_run(0);
        while let Some(run) = next {
            next = self.next_seen_run(run + 1);
            let coming = next.map(|run| (planes, run)).or_else(|| following.zip(self.next_seen_run(0)));
            let ahead =
                coming.map_or(0, |(then, next)| self.address(then, next).wrapping_sub(self.address(planes, run)));
            let stored = self.stored(run);
            let offsets =
                std::array::from_fn(|lane| if in_place { stored[lane] * stride } else { lane * vectors * BYTES });
            for (index, plane) in planes.iter().enumerate().filter(|&(group, _)| self.sees(group, run)) {
                for (&row, floats) in stored.iter().zip(staged.chunks_mut(vectors)) {
                    let coming = plane.data.wrapping_add(row * stride).wrapping_add(ahead);
                    let lines = (0..layout.dtype.row_bytes(width)).step_by(BYTES);
                    lines.for_each(|offset| prefetch::to_l2(coming.wrapping_add(offset)));
                    plane.read([row, 0, 0], 0, &mut floats.as_flattened_mut()[..width])?;
                }
                let [start, end] = [index, index + 1]
                    .map(|group| ((first_group + group) * rows).clamp(self.own.start, self.own.end) - self.own.start);
                let product = RunProduct {
                    cache: if in_place { plane.data.cast_const() } else { staged.as_ptr().cast() },
                    offsets: &offsets,
                    ahead: if in_place { ahead } else { 0 },
                    vectors,
                    rows: end - start,
                    operands: operands[start * vectors..].as_mut_ptr(),
                    scores: scores[start * runs + run..].as_mut_ptr(),
                    runs,
                };
                // SAFETY: each offset leads to a whole row of the kernel's type, and the assertion covers the rest.
                unsafe { kernel(&product) };
            }
        }
        Ok(())
    }
}
