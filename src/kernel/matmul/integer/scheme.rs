//! The few shapes that all quantized formats decode to, and the inputs that meet them.
//!
//! A lane is a row of the weights, and a *step* is four weights in each lane, which meet four inputs in every lane. Eight
//! steps make a *group* of 32, and eight groups a *slice* of 256. (`along.rs` deals a group's weights to its steps in
//! another way, and ends with the same sums.)

use std::marker::PhantomData;

use super::super::SLICE;
use super::super::engine::Packing;
use super::super::quantize::{quantize, quantize_groups};
use crate::simd::vector::Vector;

pub const GROUP: usize = 32;
pub const GROUPS: usize = SLICE / GROUP;

/// How decoded weights are scaled and summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    /// Groups have integer scales under one float for the slice. Otherwise they have float scales.
    pub nested: bool,
    /// Scales in a group: 1 or 2.
    pub scales: usize,
    /// Steps whose true sum surely fits in a partial sum, and so are widened together.
    pub run: usize,
    /// The weights use all eight bits.
    pub whole_bytes: bool,
    /// Weights and inputs are widened to 16 bits, and a step takes two vectors: bytes 0 and 2, then 1 and 3. Where a
    /// narrow partial sum holds only one product of whole bytes, this is faster than correcting their signs.
    pub halves: bool,
    /// The weights are stored with an offset that makes them unsigned. A partial sum then starts from minus the offset
    /// times its inputs: it may wrap on the way, but ends on its true value.
    pub centered: bool,
    /// Each scale comes with a constant that is added to its weights.
    pub minimums: bool,
    /// A weight times its integer scale still fits in a byte, so a panel can hold that product. On a vector, it also
    /// says that the vector takes such bytes: only VNNI does.
    pub foldable: bool,
    /// The weights are such products, and need no scale before the slice ends.
    pub folded: bool,
}

/// A [`Scheme`] as a type, so that formats which share one share its kernels.
pub trait SchemeType: 'static {
    const SCHEME: Scheme;
}

macro_rules! scheme_types {
    ($($(#[$doc:meta])* $name:ident = $nested:literal, $centered:literal, $minimums:literal;)+) => {$(
        $(#[$doc])*
        pub struct $name<const SCALES: usize, const RUN: usize>;

        impl<const SCALES: usize, const RUN: usize> SchemeType for $name<SCALES, RUN> {
            const SCHEME: Scheme =
                Scheme { nested: $nested, scales: SCALES, run: RUN, whole_bytes: RUN == 1, halves: false, centered: $centered && RUN > 1, minimums: $minimums, foldable: false, folded: false };
        }
    )+};
}
scheme_types! {
    /// A float scale.
    Flat = false, true, false;
    /// A float scale and a float minimum.
    FlatWithMinimum = false, true, true;
    /// Integer scales.
    Nested = true, true, false;
    /// Integer scales and minimums.
    NestedWithMinimums = true, false, true;
}

/// Makes a nested scheme [foldable](Scheme::foldable). Uncentered products are below 128. Centered ones are from -127 to 128.
pub struct Foldable<S>(PhantomData<S>);

impl<S: SchemeType> SchemeType for Foldable<S> {
    const SCHEME: Scheme = Scheme { foldable: true, ..S::SCHEME };
}

/// A scheme as the vector type `V` computes it: wide partial sums can take all the steps under a scale.
pub struct On<V, S>(PhantomData<(V, S)>);

impl<V: Vector, S: SchemeType> SchemeType for On<V, S> {
    const SCHEME: Scheme = Scheme {
        run: if V::NARROW_PARTIALS && !S::SCHEME.whole_bytes { S::SCHEME.run } else { 8 / S::SCHEME.scales },
        halves: V::NARROW_PARTIALS && S::SCHEME.whole_bytes,
        centered: S::SCHEME.centered || (S::SCHEME.whole_bytes && V::SIGNED_BIAS > 0),
        foldable: S::SCHEME.foldable && V::SIGNED_BIAS > 0,
        ..S::SCHEME
    };
}

/// The same in a panel. Folding takes more work than scaling a few columns, so direct products do without.
pub struct InPanel<V, S>(PhantomData<(V, S)>);

impl<V: Vector, S: SchemeType> SchemeType for InPanel<V, S> {
    const SCHEME: Scheme = Scheme { folded: On::<V, S>::SCHEME.foldable, ..On::<V, S>::SCHEME };
}

/// How a format wants its inputs, beyond what its scheme says.
#[derive(Clone, Copy)]
pub struct Inputs {
    /// What the weights exceed their values by.
    pub offset: i16,
    /// Of every 16 weights, step `n` holds `2 n`, `2 n + 1`, and the two that come eight later.
    pub woven: bool,
}

/// The packed inputs of one column and slice are a *record*: 256 quants, then words at these offsets.
impl Scheme {
    /// Vectors of weights in a group.
    pub const fn steps(self) -> usize {
        if self.halves { 16 } else { 8 }
    }

    pub const fn scales_at(self) -> usize {
        4 * GROUPS * self.steps()
    }

    /// Vectors of minimums that end a nested slice.
    pub const fn minimum_pairs(self) -> usize {
        if self.nested && self.minimums { GROUPS * self.scales / 2 } else { 0 }
    }

    pub const fn sums_at(self) -> usize {
        self.scales_at() + 4 * if self.nested { 1 } else { GROUPS }
    }

    pub const fn starts_at(self) -> usize {
        self.sums_at() + 4 * if self.minimums && !self.nested { GROUPS } else { self.minimum_pairs() }
    }

    /// What the sum of a whole folded slice starts from, if it is centered.
    pub const fn folded_start_at(self) -> usize {
        self.starts_at() + if self.centered { SLICE / self.run } else { 0 }
    }

    #[inline(always)]
    pub fn packing(self, Inputs { offset, woven }: Inputs) -> Packing {
        let kind = [
            u8::from(self.nested)
                + 2 * u8::from(self.halves)
                + 4 * u8::from(self.foldable && self.centered)
                + 8 * u8::from(woven),
            if self.minimums { self.scales as u8 } else { 0 },
            if self.centered { self.run as u8 } else { 0 },
            offset as u8,
        ];
        Packing { record_bytes: self.record_bytes(), kind: Some(kind) }
    }

    /// The quants of a record as bytes, in their order unless they are woven.
    ///
    /// # Safety
    /// The record is readable.
    #[inline(always)]
    pub unsafe fn quants(self, record: *const u8) -> [i8; SLICE] {
        if !self.halves {
            // SAFETY: the caller's promise.
            return unsafe { record.cast::<[i8; SLICE]>().read() };
        }
        // SAFETY: the caller's promise.
        let (steps, mut words) = (unsafe { record.cast::<[u64; SLICE / 4]>().read_unaligned() }, [0; SLICE / 4]);
        for (word, step) in words.iter_mut().zip(steps) {
            *word = (step & 0x00ff_00ff | step >> 24 & 0xff00_ff00) as u32;
        }
        bytemuck::cast(words)
    }

    pub const fn record_bytes(self) -> usize {
        self.folded_start_at() + if self.foldable && self.centered { 4 } else { 0 }
    }
}

/// Makes the record for up to a slice of `values`, a whole number of groups.
pub fn pack<V: Vector, S: SchemeType>(values: &[f32], Inputs { offset, woven }: Inputs, record: &mut [u8]) {
    let scheme = S::SCHEME;
    let (stored, words) = record.split_at_mut(scheme.scales_at());
    let (scales, words) =
        bytemuck::cast_slice_mut::<u8, u32>(words).split_at_mut((scheme.sums_at() - scheme.scales_at()) / 4);
    let (sums, starts) = words.split_at_mut((scheme.starts_at() - scheme.sums_at()) / 4);
    V::enter(
        #[inline(always)]
        || {
            let (scheme, quants) = (S::SCHEME, &mut [0; SLICE]);
            match values.first_chunk().filter(|_| scheme.nested) {
                Some(values) => scales[0] = quantize(values, quants).to_bits(),
                None => quantize_groups::<V>(values, quants, scales),
            }
            if woven {
                for sixteen in quants.as_chunks_mut::<16>().0 {
                    let [a, b, c, d, e, f, g, h]: [u16; 8] = bytemuck::cast(*sixteen);
                    *sixteen = bytemuck::cast([a, e, b, f, c, g, d, h]);
                }
            }
            if scheme.halves {
                let steps = bytemuck::cast_slice_mut::<u8, [i16; 4]>(&mut stored[..2 * SLICE]);
                for (step, &[a, b, c, d]) in steps.iter_mut().zip(quants.as_chunks().0) {
                    *step = [a.into(), c.into(), b.into(), d.into()];
                }
            } else {
                stored[..SLICE].copy_from_slice(bytemuck::cast_slice(quants));
            }
            if scheme.centered {
                let sums = half_sums(quants, scheme.run);
                for (start, &[low, high]) in starts[..SLICE / 4 / scheme.run].iter_mut().zip(&sums) {
                    *start = match V::NARROW_PARTIALS {
                        true => bytemuck::cast([low.wrapping_mul(-offset), high.wrapping_mul(-offset)]),
                        false => (i32::from(low + high) * i32::from(-offset)) as u32,
                    };
                }
                if scheme.foldable {
                    let total: i32 = quants.iter().map(|&quant| i32::from(quant)).sum();
                    starts[SLICE / 4 / scheme.run] = (total * -i32::from(V::SIGNED_BIAS)) as u32;
                }
            }
            if scheme.minimums {
                let halves = half_sums(quants, 8 / scheme.scales);
                let total = |index: usize| halves[index][0] + halves[index][1];
                for (index, sum) in sums.iter_mut().enumerate() {
                    // Four minimums in a word unpack most cheaply as bytes 0 and 2, then 1 and 3.
                    let first = index / 2 * 4 + index % 2;
                    *sum = match scheme.nested {
                        true => bytemuck::cast([total(first), total(first + 2)]),
                        false => (f32::from(total(index)) * f32::from_bits(scales[index])).to_bits(),
                    };
                }
            }
        },
    )
}

/// For each run of `steps`, the sums of the inputs that go to the low and to the high half of a partial sum.
#[inline(always)]
fn half_sums(quants: &[i8; SLICE], steps: usize) -> [[i16; 2]; SLICE / 4] {
    let mut pairs: [i16; SLICE / 2] = bytemuck::cast(*quants);
    for pair in &mut pairs {
        *pair = (*pair << 8 >> 8) + (*pair >> 8);
    }
    let mut sums: [[i16; 2]; SLICE / 4] = bytemuck::cast(pairs);
    unroll!(level in [1, 2, 3] {
        if steps >> level > 0 {
            let shorter = sums;
            for index in 0..(SLICE / 4) >> level {
                let (a, b) = (shorter[2 * index], shorter[2 * index + 1]);
                sums[index] = [a[0] + b[0], a[1] + b[1]];
            }
        }
    });
    sums
}

/// Takes a slice of decoded weights.
pub trait Sink<V> {
    /// `weights` gives each step. `scales` holds the scale or two, or for a flat scheme a scale and a minimum. Integer
    /// scales fill both halves of a lane.
    fn group(&mut self, index: usize, scales: [V; 2], weights: impl Fn(usize) -> V);

    /// Ends a nested slice with the floats that multiply its scales and its minimums. `minimums` gives them in pairs:
    /// 0 and 2, 1 and 3, 4 and 6, and so on.
    fn finish(&mut self, factors: [V; 2], minimums: impl Fn(usize) -> V);
}
