//! Decoded weights, kept in L1 while many columns pass over them.

use std::marker::PhantomData;
use std::ops::Range;

use super::super::engine::{Pace, Prefetch, Tile, Twin};
use super::multiplier::{Multiplier, placed};
use super::scheme::{GROUP, GROUPS, Scheme, SchemeType, Sink};
use crate::simd::vector::{BYTES, LANES, Vector};

/// Columns that share each load of the weights.
const fn tile_columns<V: Vector>() -> usize {
    if V::MANY_REGISTERS { 8 } else { 4 }
}

/// Columns that meet two strips at once.
const TWIN_COLUMNS: usize = 6;

/// Whether a tile spans two strips. Where one instruction multiplies and adds bytes, the loads of the inputs bound one strip.
pub const fn takes_twins<V: Vector, S: SchemeType>() -> bool {
    V::MANY_REGISTERS && !V::NARROW_PARTIALS && !V::PAIRS && !S::SCHEME.halves
}

/// How often [`multiply`] advances its prefetch, for each group of each strip.
pub fn tiles<V: Vector, S: SchemeType>(columns: usize, has_twin: bool) -> usize {
    let together = if takes_twins::<V, S>() && has_twin { twinned(columns) } else { 0 };
    let (left, width) = (columns - together, tile_columns::<V>());
    together / TWIN_COLUMNS + left / width + (left % width).count_ones() as usize
}

/// The columns that meet both strips at once. Eight are better left together than cut into six and two.
fn twinned(columns: usize) -> usize {
    columns - if columns % TWIN_COLUMNS == 2 { columns.min(8) } else { columns % TWIN_COLUMNS }
}

/// A slice of a panel is its groups, each its steps in pairs and then the scales unless they are folded. The
/// factors and the minimums follow.
impl Scheme {
    const fn group_vectors(self) -> usize {
        match self {
            Self { folded: true, .. } => self.steps(),
            Self { minimums: true, nested: false, .. } => self.steps() + 2,
            _ => self.steps() + self.scales,
        }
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
    /// The format's.
    pub offset: i16,
    pub scheme: PhantomData<S>,
}

impl<S: SchemeType> Writer<S> {
    /// Each weight times its scale. Centered products reach 128, so they are negated, and then raised by the bias.
    /// No byte overflows, so the four of a lane can be computed as one word.
    #[inline(always)]
    fn folded<V: Vector>(&self, weights: V, scale: V) -> V {
        let scale = scale.dot_halves(V::splat(if S::SCHEME.centered { 0xffff } else { 1 }));
        if !S::SCHEME.centered {
            return weights.mul_words(scale);
        }
        let centered = weights.add_words(V::splat((self.offset as u32 * 0x0101_0101).wrapping_neg()));
        centered.mul_words(scale).add_words(V::splat_byte(V::SIGNED_BIAS))
    }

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
            let (mut pair, scale) = ([weights(step), weights(step + 1)], scales[step % 8 * S::SCHEME.scales / 8]);
            if const { S::SCHEME.folded } {
                pair = [self.folded(pair[0], scale), self.folded(pair[1], scale)];
            }
            let [first, second] = V::paired(pair);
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
        let is_negated = S::SCHEME.folded && S::SCHEME.centered;
        self.put(start, factors[0] ^ V::splat(u32::from(is_negated) << 31));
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
    // SAFETY: the caller's promise.
    unsafe {
        match tile.twin {
            Some(twin) if const { takes_twins::<V, S>() } => {
                let together = twinned(tile.columns);
                columns::<V, S, TWIN_COLUMNS, 2>(tile, [Twin::NONE, twin], 0..together);
                alone::<V, S>(tile, Twin::NONE, together);
                alone::<V, S>(tile, twin, together);
            }
            _ => alone::<V, S>(tile, Twin::NONE, 0),
        }
    }
}

/// Multiplies one strip with the columns from `first` on.
unsafe fn alone<V: Vector, S: SchemeType>(tile: &mut Tile, strip: Twin, first: usize) {
    let whole = |columns: usize| first + (tile.columns - first) / columns * columns;
    let (eights, fours, twos) = (if V::MANY_REGISTERS { whole(8) } else { first }, whole(4), whole(2));
    // SAFETY: the caller's promise.
    unsafe {
        if V::MANY_REGISTERS {
            columns::<V, S, 8, 1>(tile, [strip], first..eights);
        }
        columns::<V, S, 4, 1>(tile, [strip], eights..fours);
        columns::<V, S, 2, 1>(tile, [strip], fours..twos);
        columns::<V, S, 1, 1>(tile, [strip], twos..tile.columns);
    }
}

#[inline(always)]
unsafe fn columns<V: Vector, S: SchemeType, const COLUMNS: usize, const STRIPS: usize>(
    tile: &mut Tile,
    strips: [Twin; STRIPS],
    columns: Range<usize>,
) {
    if columns.is_empty() {
        return;
    }
    V::enter(
        #[inline(always)]
        || {
            let Tile { weights, depth, inputs, slice_stride, sums, accumulate, mut prefetch, .. } = *tile;
            let mut exact = [[V::zero(); COLUMNS]; STRIPS];
            for first in columns.step_by(COLUMNS) {
                let (records, mut exact) = (inputs.wrapping_add(first * S::SCHEME.record_bytes()), exact.iter_mut());
                let mut sinks = strips.map(|strip| {
                    let exact = placed::<V, S, COLUMNS>(exact.next().expect("each strip has them"));
                    // SAFETY: each strip has an aligned vector of sums for each column.
                    let totals = unsafe { &mut *sums.add(strip.sums + LANES * first).cast::<[V; COLUMNS]>() };
                    Multiplier::<V, S, _, COLUMNS> { records, exact, totals, prefetch, scheme: PhantomData }
                });
                for sink in sinks.iter_mut().filter(|_| !accumulate) {
                    *sink.totals = [V::zero(); COLUMNS];
                }
                let panels = strips.map(|strip| weights.wrapping_add(strip.panel));
                // SAFETY: the caller's promise.
                unsafe { feed(&mut sinks, panels, depth / GROUP, slice_stride) };
                prefetch = sinks[0].prefetch;
            }
            tile.prefetch = prefetch;
        },
    )
}

/// Only the first sink's prefetch advances, for all of them.
#[inline(always)]
unsafe fn feed<V: Vector, S: SchemeType, const COLUMNS: usize, const STRIPS: usize>(
    sinks: &mut [Multiplier<V, S, Prefetch, COLUMNS>; STRIPS],
    mut slices: [*const u8; STRIPS],
    mut groups: usize,
    slice_stride: usize,
) {
    let scheme = S::SCHEME;
    while groups > 0 {
        // SAFETY: the panels hold these groups.
        let vector = inlined!(|strip: usize, place: usize| unsafe { V::load(slices[strip].add(BYTES * place)) });
        let count = groups.min(GROUPS);
        for index in 0..count {
            let (start, mut scales) = (index * scheme.group_vectors(), [[V::zero(); 2]; STRIPS]);
            for strip in 0..STRIPS {
                scales[strip] =
                    [vector(strip, start + scheme.steps()), vector(strip, start + scheme.group_vectors() - 1)];
            }
            if const { STRIPS > 1 } {
                (0..STRIPS).for_each(|_| sinks[0].prefetch.advance());
                Multiplier::by_steps(sinks, index, scales, inlined!(|strip, step| vector(strip, start + step)));
                continue;
            }
            let weights = inlined!(|step: usize| match const { V::PAIRS && COLUMNS == 1 } {
                true => V::unpaired([vector(0, start + (step & !1)), vector(0, start + (step | 1))])[step % 2],
                false => vector(0, start + step),
            });
            sinks[0].group(index, scales[0], weights);
        }
        unroll!(strip in [0, 1] {
            if let Some(sink) = sinks.get_mut(strip) {
                if const { S::SCHEME.nested } {
                    let start = scheme.factors_at();
                    let factors = [vector(strip, start), vector(strip, start + 1)];
                    sink.finish(factors, inlined!(|pair| vector(strip, start + 2 + pair)));
                }
                sink.records = sink.records.wrapping_add(slice_stride);
            }
        });
        (slices, groups) = (slices.map(|slice| slice.wrapping_add(scheme.panel_slice_bytes())), groups - count);
    }
}
