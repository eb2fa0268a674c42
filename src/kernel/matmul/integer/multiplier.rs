//! The arithmetic on decoded weights.

use std::marker::PhantomData;

use super::super::engine::Pace;
use super::scheme::{GROUP, SchemeType, Sink};
use crate::kernel::Path;
use crate::simd::vector::Vector;

/// With 16 vector registers the 16-bit partial sums need them all. `black_box` keeps the 32-bit sums in memory, where the
/// compiler would otherwise spill at random.
#[inline(always)]
pub fn placed<V: Vector, S: SchemeType, const COLUMNS: usize>(exact: &mut [V; COLUMNS]) -> &mut [V; COLUMNS] {
    if S::SCHEME.run > 2 && COLUMNS > 2 && !V::MANY_REGISTERS { std::hint::black_box(exact) } else { exact }
}

/// Multiplies decoded weights with `COLUMNS` records. For more than one, the steps come paired.
pub struct Multiplier<'a, V, S, P, const COLUMNS: usize> {
    /// The first of the adjacent records.
    pub records: *const u8,
    /// Exact sums within a nested slice; zero between slices.
    pub exact: &'a mut [V; COLUMNS],
    pub totals: &'a mut [V; COLUMNS],
    /// Advances once for each group.
    pub prefetch: P,
    pub scheme: PhantomData<S>,
}

impl<V: Vector, S: SchemeType, P, const COLUMNS: usize> Multiplier<'_, V, S, P, COLUMNS> {
    #[inline(always)]
    fn address(&self, column: usize, offset: usize) -> *const u8 {
        self.records.wrapping_add(column * S::SCHEME.record_bytes() + offset)
    }

    #[inline(always)]
    fn input(&self, column: usize, offset: usize) -> V {
        // SAFETY: whoever sets `records` provides one for each column, and every offset lies inside a record.
        unsafe { V::splat_from(self.address(column, offset)) }
    }

    #[inline(always)]
    fn words(&self, column: usize, offset: usize) -> [u32; 2] {
        // SAFETY: as above.
        unsafe { self.address(column, offset).cast::<[u32; 2]>().read_unaligned() }
    }

    /// What the partial sum of the run that begins at `step` starts from.
    #[inline(always)]
    fn start(&self, column: usize, group: usize, step: usize) -> V {
        let run = 8 / S::SCHEME.run * group + step / S::SCHEME.run;
        if const { S::SCHEME.centered } { self.input(column, S::SCHEME.starts_at() + 4 * run) } else { V::zero() }
    }

    /// Takes the partial sum of the run before step `end`. A flat scheme gathers those under one scale in `scaled`.
    #[inline(always)]
    fn end_run(&mut self, column: usize, group: usize, end: usize, partial: V, scaled: &mut V, scales: [V; 2]) {
        let scale = scales[(end - 1) * S::SCHEME.scales / 8];
        if const { S::SCHEME.nested } {
            let sum = self.exact[column].add_words(partial.widen(scale));
            self.exact[column] = if COLUMNS == 1 { sum.pinned() } else { sum };
            return;
        }
        *scaled = scaled.add_words(partial.widen(V::splat(0x0001_0001)));
        if end.is_multiple_of(8 / S::SCHEME.scales) {
            self.add_scaled(column, group, std::mem::replace(scaled, V::zero()), [scale, scales[1]]);
        }
    }

    /// Takes the 32-bit sum of a whole group where partial sums are narrow.
    #[inline(always)]
    fn end_wide_group(&mut self, column: usize, group: usize, sum: V, scales: [V; 2]) {
        if const { S::SCHEME.nested } {
            let scale = scales[0].dot_halves(V::splat(1));
            self.exact[column] = self.exact[column].add_words(sum.mul_words(scale));
        } else {
            self.add_scaled(column, group, sum, scales);
        }
    }

    /// Adds a flat group's integer sum, under its scale and with its minimum, to a column's total.
    #[inline(always)]
    fn add_scaled(&mut self, column: usize, group: usize, sum: V, [scale, minimum]: [V; 2]) {
        let factor = scale.mul_floats(self.input(column, S::SCHEME.scales_at() + 4 * group));
        let mut total = sum.to_floats().mul_add_floats(factor, self.totals[column]);
        if const { S::SCHEME.minimums } {
            total = minimum.mul_add_floats(self.input(column, S::SCHEME.sums_at() + 4 * group), total);
        }
        self.totals[column] = total;
    }
}

/// The ways to multiply one group.
impl<V: Vector, S: SchemeType, P, const COLUMNS: usize> Multiplier<'_, V, S, P, COLUMNS> {
    /// Several strips meet the same records, and share each load of an input. `weights` gives a step of a strip.
    #[inline(always)]
    pub fn by_steps<const STRIPS: usize>(
        strips: &mut [Self; STRIPS],
        group: usize,
        scales: [[V; 2]; STRIPS],
        weights: impl Fn(usize, usize) -> V,
    ) {
        let (mut partial, mut scaled) = ([[V::zero(); STRIPS]; COLUMNS], [[V::zero(); STRIPS]; COLUMNS]);
        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut loaded = [V::zero(); STRIPS];
            for strip in 0..STRIPS {
                loaded[strip] = weights(strip, step);
            }
            for column in 0..COLUMNS {
                if const { S::SCHEME.folded } {
                    (0..STRIPS).for_each(|strip| partial[column][strip] = strips[strip].exact[column]);
                } else if step.is_multiple_of(S::SCHEME.run) {
                    partial[column] = [strips[0].start(column, group, step); STRIPS];
                }
                let inputs = strips[0].address(column, GROUP * group + 16 * (step / 4));
                for strip in 0..STRIPS {
                    // SAFETY: as in `input`.
                    let sum = unsafe { loaded[strip].add_products_from(inputs, step % 4, partial[column][strip]) };
                    partial[column][strip] = sum.pinned();
                    if const { S::SCHEME.folded } {
                        strips[strip].exact[column] = partial[column][strip];
                    }
                }
            }
            if !S::SCHEME.folded && (step + 1).is_multiple_of(S::SCHEME.run) {
                for column in 0..COLUMNS {
                    for strip in 0..STRIPS {
                        let (partial, scaled) = (partial[column][strip], &mut scaled[column][strip]);
                        strips[strip].end_run(column, group, step + 1, partial, scaled, scales[strip]);
                    }
                }
            }
        });
    }

    /// One chain of wide products would mostly wait for itself, so the steps take turns at two.
    #[inline(always)]
    fn in_two_chains(&mut self, group: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        Path::TwoChains.note();
        let mut chains = [self.start(0, group, 0), V::zero()];
        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            let inputs = self.address(0, GROUP * group + 16 * (step / 4));
            // SAFETY: as in `input`.
            chains[step % 2] = unsafe { weights(step).add_products_from(inputs, step % 4, chains[step % 2]) };
        });
        self.end_run(0, group, 8, chains[0].add_words(chains[1]), &mut V::zero(), scales);
    }

    /// A run of two is finished column by column, which leaves the registers to the wide sums.
    #[inline(always)]
    fn in_short_runs(&mut self, group: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        unroll!(step in [0, 2, 4, 6] {
            let (first, second, at) = (weights(step), weights(step + 1), GROUP * group + 4 * step);
            for column in 0..COLUMNS {
                let sum = first.add_products(self.input(column, at), self.start(column, group, step)).pinned();
                let sum = second.add_products(self.input(column, at + 4), sum).widen(scales[step * S::SCHEME.scales / 8]);
                self.exact[column] = self.exact[column].add_words(sum).pinned();
            }
        });
    }

    #[inline(always)]
    fn in_pairs(&mut self, group: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        let (mut partial, mut scaled) = ([V::zero(); COLUMNS], [V::zero(); COLUMNS]);
        unroll!(step in [0, 2, 4, 6] {
            let (bytes, at) = ([weights(step), weights(step + 1)], GROUP * group + 4 * step);
            for pair in 0..COLUMNS / 2 {
                let (a, b) = (2 * pair, 2 * pair + 1);
                let mut sums = [partial[a], partial[b]];
                if step.is_multiple_of(S::SCHEME.run) {
                    sums = V::paired([self.start(a, group, step), self.start(b, group, step)]);
                }
                [partial[a], partial[b]] = V::add_paired_products(bytes, [self.words(a, at), self.words(b, at)], sums);
                if (step + 2).is_multiple_of(S::SCHEME.run) {
                    let sums = V::unpaired([partial[a], partial[b]]);
                    self.end_run(a, group, step + 2, sums[0], &mut scaled[a], scales);
                    self.end_run(b, group, step + 2, sums[1], &mut scaled[b], scales);
                }
            }
        });
    }

    #[inline(always)]
    fn in_halves(&mut self, group: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        let mut sums = [V::zero(); COLUMNS];
        unroll!(step in [0, 2, 4, 6, 8, 10, 12, 14] {
            // A decoder gives both from the same bytes; a panel's are loaded late, to spare registers.
            let pair = if const { COLUMNS == 1 } { [weights(step), weights(step + 1)] } else { [V::zero(); 2] };
            unroll!(half in [0, 1] {
                let weights = if const { COLUMNS == 1 } { pair[half] } else { weights(step + half) };
                for column in 0..COLUMNS {
                    let inputs = self.input(column, 2 * GROUP * group + 4 * (step + half));
                    sums[column] = sums[column].add_words(weights.dot_halves(inputs)).pinned();
                }
            });
        });
        for column in 0..COLUMNS {
            self.end_wide_group(column, group, sums[column], scales);
        }
    }
}

impl<V: Vector, S: SchemeType, P: Pace, const COLUMNS: usize> Multiplier<'_, V, S, P, COLUMNS> {
    /// For steps that each hold the whole group of two rows. It multiplies them as they are, and transposes the
    /// products while it adds them up, so that each lane ends with the sums of one row. `inputs` has each column's bytes
    /// on both sides, and `times` gives the partial sums of a step times those.
    #[inline(always)]
    pub fn along_rows(
        &mut self,
        group: usize,
        inputs: [V; COLUMNS],
        scales: [V; 2],
        weights: impl Fn(usize) -> V,
        times: impl Fn(V, V) -> V,
    ) {
        let add = inlined!(|[a, b]: [V; 2]| match const { V::NARROW_PARTIALS && !S::SCHEME.halves } {
            true => a.add_halves(b),
            false => a.add_words(b),
        });
        let mut two = inlined!(|step: usize| {
            self.prefetch.advance();
            let (first, second, mut sums) = (weights(step), weights(step + 1), inputs);
            for sum in &mut sums {
                *sum = add(times(first, *sum).zip_lanes::<1>(times(second, *sum))).pinned();
            }
            sums
        });
        let mut four = inlined!(|step: usize| {
            let (mut sums, others) = (two(step), two(step + 2));
            for column in 0..COLUMNS {
                sums[column] = add(sums[column].zip_lanes::<2>(others[column])).pinned();
            }
            sums
        });
        let (first, second) = (four(0), four(4));
        for column in 0..COLUMNS {
            // The sums of the first 16 weights, and of the others.
            let ([early, late], scaled) = (first[column].zip_lanes::<4>(second[column]), &mut V::zero());
            if const { S::SCHEME.halves } {
                self.end_wide_group(column, group, add([early, late]), scales);
            } else if const { S::SCHEME.run == 8 } {
                self.end_run(column, group, 8, add([add([early, late]), self.start(column, group, 0)]), scaled, scales);
            } else {
                debug_assert!(S::SCHEME.run == 4);
                self.end_run(column, group, 4, add([early, self.start(column, group, 0)]), scaled, scales);
                self.end_run(column, group, 8, add([late, self.start(column, group, 4)]), scaled, scales);
            }
        }
    }
}

impl<V: Vector, S: SchemeType, P: Pace, const COLUMNS: usize> Sink<V> for Multiplier<'_, V, S, P, COLUMNS> {
    #[inline(always)]
    fn group(&mut self, index: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        self.prefetch.advance();
        if const { S::SCHEME.halves } {
            self.in_halves(index, scales, weights)
        } else if const { V::PAIRS && COLUMNS > 1 } {
            self.in_pairs(index, scales, weights)
        } else if const { S::SCHEME.run == 2 && S::SCHEME.nested } {
            self.in_short_runs(index, scales, weights)
        } else if const {
            COLUMNS == 1 && V::MANY_REGISTERS && !V::NARROW_PARTIALS && S::SCHEME.run == 8 && !S::SCHEME.folded
        } {
            self.in_two_chains(index, scales, weights)
        } else {
            Self::by_steps(std::array::from_mut(self), index, [scales], inlined!(|_, step| weights(step)))
        }
    }

    #[inline(always)]
    fn finish(&mut self, factors: [V; 2], minimums: impl Fn(usize) -> V) {
        let scheme = S::SCHEME;
        let mut offsets = [V::zero(); COLUMNS];
        unroll!(pair in [0, 1, 2, 3, 4, 5, 6, 7] {
            if pair < scheme.minimum_pairs() {
                let minimums = minimums(pair);
                for column in 0..COLUMNS {
                    let sums = self.input(column, scheme.sums_at() + 4 * pair);
                    offsets[column] = minimums.add_half_products(sums, offsets[column]);
                }
            }
        });
        for column in 0..COLUMNS {
            let mut exact = std::mem::replace(&mut self.exact[column], V::zero());
            if scheme.folded && scheme.centered {
                exact = exact.add_words(self.input(column, scheme.folded_start_at()));
            }
            let mut sum = exact.to_floats().mul_floats(factors[0]);
            if scheme.minimums {
                sum = offsets[column].to_floats().mul_add_floats(factors[1], sum);
            }
            self.totals[column] = sum.mul_add_floats(self.input(column, scheme.scales_at()), self.totals[column]);
        }
    }
}
