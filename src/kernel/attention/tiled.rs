//! Attention for many queries: two small matrix products around an online softmax. Each lane is a row of a group.

use std::marker::PhantomData;
use std::ops::Range;

use super::Groups;
use super::cached::{self, Cached, ForCache};
use super::halves::HalfRows;
use super::merge::{Merger, Softmax};
use super::pairs::PairRows;
use super::visibility::{BIASED, VISIBLE, Visibility};
use crate::error::Result;
use crate::kernel::matmul::{Outer, Prefetch, Twin};
use crate::kernel::{Exec, Path, Row, Scratch, View};
use crate::simd::transpose::transposed;
use crate::simd::vector::{BYTES, LANES, Vector};
use crate::simd::{Level, prefetch};

/// Keys that are converted to floats together, and meet all the strips of a block.
pub const TILE: usize = 64;
/// The most strips of 16 rows in a block, whose queries and sums stay in L2.
const BLOCK_STRIPS: usize = 12;
/// With fewer strips than this in all, the keys are cut too, so that many threads find work.
const ENOUGH_TASKS: usize = 64;
/// Below this, merging a segment would cost a noticeable part of computing it.
const SEGMENT_TILES: usize = 4;
const BLOCKS_PER_THREAD: usize = 6;

type Floats = [f32; LANES];

pub fn attend<V: Vector>(exec: &Exec, groups: &Groups) -> Result<()> {
    let problem = groups.problem;
    let (strips, planes) = (groups.rows.div_ceil(LANES), groups.count * problem.queries.shape()[3]);
    let visibility = Visibility::new::<TILE>(exec, problem)?;
    let tiles = visibility.extent();
    let segments = (tiles.len() / SEGMENT_TILES).min(ENOUGH_TASKS.div_ceil(strips * planes));
    let merger = Merger::new(groups, tiles, segments)?;
    let strip_cost = merger.runs(0).len() * TILE * (problem.keys.shape()[0] + problem.values.shape()[0]) * 2;
    let pieces = planes * merger.segments;
    let threads = exec.workers.threads_for(strip_cost.saturating_mul(strips * pieces))?;
    let wanted = if threads == 1 { 1 } else { BLOCKS_PER_THREAD * threads };
    let block_strips = strips.div_ceil(wanted.div_ceil(pieces).max(strips.div_ceil(BLOCK_STRIPS)));
    let blocks = strips.div_ceil(block_strips);

    let level = exec.level();
    let task = |index: usize| {
        // Under a causal mask the last rows have the most work, so they go first.
        let (first, piece) = ((blocks - 1 - index / pieces) * block_strips * LANES, index % pieces);
        let (segment, group, batch) = (piece / planes, piece % groups.count, piece % planes / groups.count);
        let rows = first..groups.rows.min(first + block_strips * LANES);
        QueryRows { groups, visibility: &visibility, merger: &merger, level, batch, group, segment }.attend::<V>(rows)
    };
    if threads == 1 {
        (0..blocks * pieces).try_for_each(task)
    } else {
        exec.workers.for_each_writing(groups.output, blocks * pieces, task)
    }?;
    merger.finish(exec)
}

/// Some rows of one group against one segment of the keys.
struct QueryRows<'a> {
    groups: &'a Groups<'a>,
    visibility: &'a Visibility<'a>,
    merger: &'a Merger<'a>,
    level: Level,
    batch: usize,
    group: usize,
    segment: usize,
}

impl QueryRows<'_> {
    fn attend<V: Vector>(&self, rows: Range<usize>) -> Result<()> {
        let (problem, tiles) = (self.groups.problem, self.merger.runs(self.segment));
        let (width, value_width) = (problem.keys.shape()[0], problem.values.shape()[0]);
        let strips = rows.len().div_ceil(LANES);
        let rows_of = |strip: usize| {
            let lanes = (rows.start + strip * LANES..rows.end).take(LANES);
            lanes.map(|row| self.groups.row(self.batch, self.group, row))
        };
        let mut keys = match PairRows::new::<V>(self.groups.plane(problem.keys, self.batch, self.group), self.level)? {
            Some(pairs) => Tile::Pairs(pairs),
            None => self.tile_of(problem.keys)?,
        };
        let mut values = self.tile_of(problem.values)?;
        // A strip's queries, biases or sums, one row after the other.
        let mut plain = Scratch::filled(0.0, LANES * width.max(value_width).max(TILE))?;
        let mut queries = Scratch::<Floats>::new(strips * width)?;
        let mut flags = Scratch::filled(0u8, strips * tiles.len())?;
        for strip in 0..strips {
            for row in rows_of(strip) {
                let joined = flags[strip * tiles.len()..].iter_mut().zip(&self.visibility.of(row)[tiles.clone()]);
                joined.for_each(|(all, own)| *all |= own);
            }
            if let Tile::Pairs(keys) = &keys {
                keys.read_queries(problem.queries, rows_of(strip), &mut queries[strip * width..])?;
                continue;
            }
            rows_of(strip).zip(plain.chunks_mut(width)).try_for_each(|(row, query)| problem.read_query(row, query))?;
            transposed(&plain, LANES, width, queries[strip * width..].as_flattened_mut());
            if let Tile::Halves(keys) = &keys {
                keys.round_queries(&mut queries[strip * width..][..width]);
            }
        }

        let mut sums = Scratch::filled([0.0; LANES], strips * value_width)?;
        let mut softmaxes = Scratch::filled([[Softmax::EMPTY.top; LANES], [0.0; LANES]], strips)?;
        let (mut scores, mut biases) = (Scratch::<Floats>::new(2 * TILE)?, Scratch::<Floats>::new(TILE)?);
        // A mask of padding is the same for all queries.
        let repeats = |mask: View, dim: usize| mask.shape()[dim] == 1 || mask.layout.strides[dim] == 0;
        let is_shared =
            |mask| repeats(mask, 1) && (self.groups.heads == 1 || repeats(mask, 2) && problem.max_bias <= 0.0);
        let (shares_biases, mut biased_tile) = (problem.mask.is_some_and(is_shared), None);
        for (place, tile) in tiles.clone().enumerate() {
            let flags = |strip: usize| flags[strip * tiles.len() + place];
            let mut seeing = (0..strips).filter(|&strip| flags(strip) & VISIBLE != 0).peekable();
            if seeing.peek().is_none() {
                continue;
            }
            let range = tile * TILE..problem.key_count().min((tile + 1) * TILE);
            let stored = range.clone().map(|key| problem.stored_at(key, self.batch));
            let has_holes = stored.clone().any(|row| row.is_none());
            keys.load::<V, true>(stored.clone())?;
            values.load::<V, false>(stored)?;
            while let Some(first) = seeing.next() {
                let twin = seeing.next_if(|_| V::MANY_REGISTERS);
                let apart = |len: usize| twin.map(|twin| (twin - first) * len);
                let (both, in_scores) = ([first].into_iter().chain(twin), twin.map(|_| TILE));
                match &keys {
                    Tile::Floats(keys) => {
                        let (queries, twin) = (&queries[first * width..], apart(width).zip(in_scores));
                        keys.multiply::<V, false>(queries, width, &mut scores, range.len(), twin)
                    }
                    Tile::Halves(keys) => {
                        for (strip, scores) in both.clone().zip(scores.chunks_mut(TILE)) {
                            keys.score(&queries[strip * width..][..width], scores);
                        }
                    }
                    Tile::Pairs(keys) => {
                        keys.score(&queries[first * width..], apart(width), problem.scale, range.len(), &mut scores)
                    }
                }
                for (strip, scores) in both.clone().zip(scores.chunks_mut(TILE)) {
                    let (scores, sums) = (&mut scores[..range.len()], &mut sums[strip * value_width..][..value_width]);
                    problem.cap(scores.as_flattened_mut());
                    let biased = has_holes || flags(strip) & BIASED != 0;
                    if biased && shares_biases {
                        Path::SharedMask.note();
                        if biased_tile.replace(tile) != Some(tile) {
                            problem.read_biases(
                                self.groups.row(self.batch, self.group, rows.start),
                                range.clone(),
                                &mut plain[..TILE],
                            )?;
                            vectorized!(
                                biases.iter_mut().zip(&*plain).for_each(|(lanes, &bias)| *lanes = [bias; LANES])
                            );
                        }
                    } else if biased {
                        self.gather_biases(rows_of(strip), range.clone(), &mut plain)?;
                        transposed(&plain, LANES, TILE, biases.as_flattened_mut());
                    }
                    weigh::<V>(scores, biased.then_some(&biases), &mut softmaxes[strip], sums);
                }
                match &values {
                    Tile::Floats(values) => {
                        let (sums, twin) = (&mut sums[first * value_width..], in_scores.zip(apart(value_width)));
                        values.multiply::<V, true>(&scores, range.len(), sums, value_width, twin)
                    }
                    Tile::Halves(values) => {
                        for (strip, weights) in both.zip(scores.chunks(TILE)) {
                            values.add_values(&weights[..range.len()], &mut sums[strip * value_width..][..value_width]);
                        }
                    }
                    Tile::Pairs(_) => unreachable!("the weights of the values are never rounded to BF16"),
                }
            }
        }

        for (strip, [tops, totals]) in softmaxes.iter().enumerate() {
            transposed(sums[strip * value_width..].as_flattened(), value_width, LANES, &mut plain);
            for (lane, (row, sums)) in rows_of(strip).zip(plain.chunks_mut(value_width)).enumerate() {
                let softmax = Softmax { top: tops[lane], total: totals[lane] };
                // SAFETY: the blocks of a segment share no row.
                unsafe { self.merger.deliver(row, self.segment, softmax, sums)? };
            }
        }
        Ok(())
    }

    fn tile_of<'v>(&self, cache: View<'v>) -> Result<Tile<'v>> {
        let plane = self.groups.plane(cache, self.batch, self.group);
        if let Some(halves) = HalfRows::new(plane, self.level)? {
            return Ok(Tile::Halves(halves));
        }
        // An odd number of cache lines keeps the rows from falling into the same few sets.
        let stride = (cache.shape()[0].div_ceil(LANES) | 1) * LANES;
        Ok(Tile::Floats(CacheRows { plane, stride, floats: Scratch::new(TILE * stride)? }))
    }

    fn gather_biases(&self, rows: impl Iterator<Item = Row>, keys: Range<usize>, biases: &mut [f32]) -> Result<()> {
        let mut lanes = biases.chunks_mut(TILE).take(LANES);
        rows.zip(&mut lanes).try_for_each(|(row, lane)| self.groups.problem.read_biases(row, keys.clone(), lane))?;
        lanes.for_each(|unused| unused.fill(0.0));
        Ok(())
    }
}

/// Some keys or values, in the form that is multiplied.
enum Tile<'a> {
    Floats(CacheRows<'a>),
    Halves(HalfRows<'a>),
    /// Only for keys.
    Pairs(PairRows<'a>),
}

impl Tile<'_> {
    fn load<V: Vector, const KEYS: bool>(&mut self, rows: impl Iterator<Item = Option<usize>>) -> Result<()> {
        match self {
            Self::Floats(floats) => floats.load::<V>(rows)?,
            Self::Halves(halves) => halves.load::<KEYS>(rows),
            Self::Pairs(pairs) => pairs.load(rows),
        }
        Ok(())
    }
}

/// The address of a key or a value, which is checked. Meanwhile the one a tile later is requested from memory.
#[inline]
pub fn visit_row(plane: &View, row: usize) -> *const u8 {
    let width = plane.shape()[0];
    let from = plane.address([row, 0, 0], 0, width).cast_const();
    let later = from.wrapping_add(TILE.wrapping_mul(plane.layout.strides[1]));
    (0..plane.dtype().row_bytes(width)).step_by(BYTES).for_each(|offset| prefetch::to_l2(later.wrapping_add(offset)));
    from
}

/// Some keys or values as floats.
struct CacheRows<'a> {
    plane: View<'a>,
    stride: usize,
    floats: Scratch<f32>,
}

impl CacheRows<'_> {
    fn load<V: Vector>(&mut self, rows: impl Iterator<Item = Option<usize>>) -> Result<()> {
        let (plane, width) = (self.plane, self.plane.shape()[0]);
        let decode = cached::select(plane, Decoder::<V>(PhantomData));
        for (row, floats) in rows.zip(self.floats.chunks_mut(self.stride)) {
            let Some(row) = row else {
                floats.fill(0.0);
                continue;
            };
            let from = visit_row(&plane, row);
            match decode {
                // SAFETY: the row has this many elements, in whole units.
                Some(decode) => unsafe { decode(from, floats[..width].as_chunks_mut().0) },
                None => plane.read([row, 0, 0], 0, &mut floats[..width])?,
            }
        }
        Ok(())
    }

    /// Sets a vector for each of the tile's rows, or `ACROSS` them, adds to a vector for each of its columns. A second
    /// strip has its `vectors` and its `sums` the distances of `twin` later.
    fn multiply<V: Vector, const ACROSS: bool>(
        &self,
        vectors: &[Floats],
        depth: usize,
        sums: &mut [Floats],
        columns: usize,
        twin: Option<(usize, usize)>,
    ) {
        let (to_vectors, to_sums) = twin.unwrap_or_default();
        assert!(to_vectors + depth <= vectors.len() && to_sums + columns <= sums.len());
        assert!(if ACROSS { depth <= TILE && columns <= self.stride } else { columns <= TILE && depth <= self.stride });
        let (vectors, scalars, sums) = (vectors.as_ptr().cast(), self.floats.as_ptr().cast(), sums.as_mut_ptr().cast());
        let outer = Outer { vectors, depth, scalars, stride: 4 * self.stride, columns, sums, accumulate: ACROSS };
        let twin = twin.map(|_| Twin::in_panel(to_vectors * BYTES, to_sums * LANES));
        // SAFETY: asserted above.
        unsafe { outer.run::<V, ACROSS>(twin, &mut Prefetch::new(scalars, 0)) }
    }
}

struct Decoder<V>(PhantomData<V>);

impl<V: Vector> ForCache for Decoder<V> {
    /// The units of as many values as the slice holds are readable.
    type Output = unsafe fn(*const u8, &mut [Floats]);

    fn with<T: Cached>(self) -> Self::Output {
        |row, floats| {
            V::enter(
                #[inline(always)]
                || {
                    for (unit, floats) in floats.chunks_exact_mut(T::VECTORS).enumerate() {
                        // SAFETY: the promise of the function's type.
                        let values = unsafe { T::load::<V>(row.add(unit * T::UNIT_BYTES)) };
                        for half in 0..T::VECTORS {
                            floats[half] = values[half].floats();
                        }
                    }
                },
            )
        }
    }
}

/// Turns scores into weights, and shrinks what was summed under a lower top.
fn weigh<V: Vector>(
    scores: &mut [Floats],
    biases: Option<&[Floats]>,
    [top, total]: &mut [Floats; 2],
    sums: &mut [Floats],
) {
    V::enter(
        #[inline(always)]
        || {
            for (score, bias) in scores.iter_mut().zip(biases.unwrap_or_default()) {
                *score = V::from_floats(score).add_floats(V::from_floats(bias)).floats();
            }
            let (old_top, mut new_top) = (V::from_floats(top), V::from_floats(top));
            for score in &*scores {
                new_top = V::from_floats(score).max_floats(new_top);
            }
            let mut added = V::zero();
            for score in scores {
                let weight = V::from_floats(score).sub_floats(new_top).exp_nonpositive();
                (*score, added) = (weight.floats(), added.add_floats(weight));
            }
            let shrink = old_top.sub_floats(new_top).exp_nonpositive();
            (*top, *total) = (new_top.floats(), V::from_floats(total).mul_add_floats(shrink, added).floats());
            // Late in a long context, a tile seldom holds a new top.
            if old_top.floats() != *top {
                for sum in sums {
                    *sum = V::from_floats(sum).mul_floats(shrink).floats();
                }
            }
        },
    )
}
