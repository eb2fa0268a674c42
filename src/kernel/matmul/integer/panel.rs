//! Decoded weights, kept in L1 while many columns pass over them.

use std::marker::PhantomData;

use super::super::engine::{Pace, Prefetch, Tile, Twin};
use super::multiplier::{Multiplier, placed};
use super::scheme::{GROUP, GROUPS, Scheme, SchemeType, Sink};
use crate::simd::vector::{BYTES, LANES, Vector};

/// Columns that share each load of the weights.
pub const fn tile_columns<V: Vector>() -> usize {
    if V::MANY_REGISTERS { 8 } else { 4 }
}

/// Columns that meet two strips at once.
const TWIN_COLUMNS: usize = 6;

/// Whether a tile spans two strips. Where one instruction multiplies and adds bytes, the loads of the inputs bound one strip.
pub const fn takes_twins<V: Vector, S: SchemeType>() -> bool {
    V::MANY_REGISTERS && !V::NARROW_PARTIALS && !V::PAIRS && !S::SCHEME.halves
}

/// A slice of a panel is its groups, each its steps in pairs and then the scales, followed by the factors and the minimums.
impl Scheme {
    const fn group_vectors(self) -> usize {
        self.steps() + if self.minimums && !self.nested { 2 } else { self.scales }
    }

    const fn factors_at(self) -> usize {
        GROUPS * self.group_vectors()
    }

    pub const fn panel_slice_bytes(self) -> usize {
        BYTES * (self.factors_at() + 2 + self.minimum_pairs())
    }
}

/// Fills one slice of a panel.
pub struct Writer<S> {
    pub slice: *mut u8,
    pub scheme: PhantomData<S>,
}

impl<S> Writer<S> {
    #[inline(always)]
    fn put(&mut self, place: usize, vector: impl Vector) {
        // SAFETY: whoever sets `slice` provides a whole one, and every place lies inside it.
        unsafe { vector.store(self.slice.add(BYTES * place)) }
    }
}

impl<V: Vector, S: SchemeType> Sink<V> for Writer<S> {
    #[inline(always)]
    fn group(&mut self, index: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        let start = index * S::SCHEME.group_vectors();
        let mut put_pair = inlined!(|step: usize| {
            let [first, second] = V::paired([weights(step), weights(step + 1)]);
            self.put(start + step, first);
            self.put(start + step + 1, second);
        });
        unroll!(step in [0, 4, 2, 6] { put_pair(step) });
        if const { S::SCHEME.halves } {
            unroll!(step in [8, 12, 10, 14] { put_pair(step) });
        }
        for scale in S::SCHEME.steps()..S::SCHEME.group_vectors() {
            self.put(start + scale, scales[scale - S::SCHEME.steps()]);
        }
    }

    #[inline(always)]
    fn finish(&mut self, factors: [V; 2], minimums: impl Fn(usize) -> V) {
        let start = S::SCHEME.factors_at();
        self.put(start, factors[0]);
        self.put(start + 1, factors[1]);
        unroll!(pair in [0, 1, 2, 3, 4, 5, 6, 7] {
            if pair < S::SCHEME.minimum_pairs() {
                self.put(start + 2 + pair, minimums(pair));
            }
        });
    }
}

/// # Safety
/// The tile's weights are a panel of this scheme, and its inputs are records of it. So are those of its twin.
pub unsafe fn multiply<V: Vector, S: SchemeType>(tile: &mut Tile) {
    if const { takes_twins::<V, S>() }
        && let Some(twin) = tile.twin
    {
        // Eight columns are better left together than cut into six and two.
        let left = if tile.columns % TWIN_COLUMNS == 2 { tile.columns.min(8) } else { tile.columns % TWIN_COLUMNS };
        let done = tile.columns - left;
        // SAFETY: the caller's promise.
        unsafe { twins::<V, S>(tile, twin, done) };
        for Twin { panel, sums } in [Twin::NONE, twin] {
            let mut rest = Tile {
                weights: tile.weights.wrapping_add(panel),
                inputs: tile.inputs.wrapping_add(done * S::SCHEME.record_bytes()),
                columns: left,
                sums: tile.sums.wrapping_add(sums + LANES * done),
                ..*tile
            };
            // SAFETY: as above.
            unsafe { alone::<V, S>(&mut rest) };
            tile.prefetch = rest.prefetch;
        }
        return;
    }
    // SAFETY: the caller's promise.
    unsafe { alone::<V, S>(tile) }
}

/// Multiplies the first `count` columns, which are whole tiles, with both strips.
unsafe fn twins<V: Vector, S: SchemeType>(tile: &mut Tile, twin: Twin, count: usize) {
    V::enter(
        #[inline(always)]
        || {
            let (scheme, Tile { weights, depth, inputs, slice_stride, sums, accumulate, mut prefetch, .. }) =
                (S::SCHEME, *tile);
            let [mut own_exact, mut other_exact] = [[V::zero(); TWIN_COLUMNS]; 2];
            for first in (0..count).step_by(TWIN_COLUMNS) {
                let records = inputs.wrapping_add(first * scheme.record_bytes());
                let sink = inlined!(|exact, distance: usize| {
                    // SAFETY: each strip has an aligned vector of sums for each column.
                    let totals = unsafe { &mut *sums.add(distance + LANES * first).cast::<[V; TWIN_COLUMNS]>() };
                    if !accumulate {
                        *totals = [V::zero(); TWIN_COLUMNS];
                    }
                    Multiplier::<V, S, Prefetch, TWIN_COLUMNS> { records, exact, totals, prefetch, scheme: PhantomData }
                });
                let (mut own, mut other) = (sink(&mut own_exact, 0), sink(&mut other_exact, twin.sums));
                let (mut slice, mut groups) = (weights, depth / GROUP);
                while groups > 0 {
                    // SAFETY: both panels hold these groups.
                    let vector =
                        inlined!(|panel: usize, place: usize| unsafe { V::load(slice.add(panel + BYTES * place)) });
                    for index in 0..groups.min(GROUPS) {
                        let start = index * scheme.group_vectors();
                        let scales = inlined!(|panel| [
                            vector(panel, start + scheme.steps()),
                            vector(panel, start + scheme.group_vectors() - 1)
                        ]);
                        let weights =
                            inlined!(|step: usize| [vector(0, start + step), vector(twin.panel, start + step)]);
                        own.prefetch.advance();
                        own.prefetch.advance();
                        own.with_twin(&mut other, index, [scales(0), scales(twin.panel)], weights);
                    }
                    if const { S::SCHEME.nested } {
                        let start = scheme.factors_at();
                        let factors = inlined!(|panel| [vector(panel, start), vector(panel, start + 1)]);
                        own.finish(factors(0), inlined!(|pair| vector(0, start + 2 + pair)));
                        other.finish(factors(twin.panel), inlined!(|pair| vector(twin.panel, start + 2 + pair)));
                    }
                    (slice, groups) = (slice.wrapping_add(scheme.panel_slice_bytes()), groups.saturating_sub(GROUPS));
                    own.records = own.records.wrapping_add(slice_stride);
                    other.records = own.records;
                }
                prefetch = own.prefetch;
            }
            tile.prefetch = prefetch;
        },
    )
}

unsafe fn alone<V: Vector, S: SchemeType>(tile: &mut Tile) {
    let whole = |columns: usize| tile.columns / columns * columns;
    let (eights, fours, twos) = (if V::MANY_REGISTERS { whole(8) } else { 0 }, whole(4), whole(2));
    // SAFETY: the caller's promise.
    unsafe {
        if V::MANY_REGISTERS {
            columns::<V, S, 8>(tile, 0..eights);
        }
        columns::<V, S, 4>(tile, eights..fours);
        columns::<V, S, 2>(tile, fours..twos);
        columns::<V, S, 1>(tile, twos..tile.columns);
    }
}

#[inline(always)]
unsafe fn columns<V: Vector, S: SchemeType, const COLUMNS: usize>(tile: &mut Tile, columns: std::ops::Range<usize>) {
    if columns.is_empty() {
        return;
    }
    V::enter(
        #[inline(always)]
        || {
            let scheme = S::SCHEME;
            let Tile { weights, depth, inputs, slice_stride, sums, accumulate, mut prefetch, .. } = *tile;
            let mut exact = [V::zero(); COLUMNS];
            let exact = placed::<V, S, COLUMNS>(&mut exact);
            for first in columns.step_by(COLUMNS) {
                // SAFETY: the tile has an aligned vector of sums for each column.
                let totals = unsafe { &mut *sums.cast::<V>().add(first).cast::<[V; COLUMNS]>() };
                if !accumulate {
                    *totals = [V::zero(); COLUMNS];
                }
                let records = inputs.wrapping_add(first * scheme.record_bytes());
                let mut sink = Multiplier::<V, S, _, COLUMNS> { records, exact, totals, prefetch, scheme: PhantomData };
                // SAFETY: the caller's promise.
                unsafe { feed::<V, S, COLUMNS>(&mut sink, weights, depth / GROUP, slice_stride) };
                prefetch = sink.prefetch;
            }
            tile.prefetch = prefetch;
        },
    )
}

#[inline(always)]
unsafe fn feed<V: Vector, S: SchemeType, const COLUMNS: usize>(
    sink: &mut Multiplier<V, S, Prefetch, COLUMNS>,
    mut slice: *const u8,
    mut groups: usize,
    slice_stride: usize,
) {
    let scheme = S::SCHEME;
    while groups > 0 {
        // SAFETY: the panel holds these groups.
        let vector = inlined!(|place: usize| unsafe { V::load(slice.add(BYTES * place)) });
        let count = groups.min(GROUPS);
        for index in 0..count {
            let start = index * scheme.group_vectors();
            let scales = [vector(start + scheme.steps()), vector(start + scheme.group_vectors() - 1)];
            let weights = inlined!(|step: usize| match const { V::PAIRS && COLUMNS == 1 } {
                true => V::unpaired([vector(start + (step & !1)), vector(start + (step | 1))])[step % 2],
                false => vector(start + step),
            });
            sink.group(index, scales, weights);
        }
        if const { S::SCHEME.nested } {
            let start = scheme.factors_at();
            sink.finish([vector(start), vector(start + 1)], inlined!(|pair| vector(start + 2 + pair)));
        }
        (slice, groups) = (slice.wrapping_add(scheme.panel_slice_bytes()), groups - count);
        sink.records = sink.records.wrapping_add(slice_stride);
    }
}
