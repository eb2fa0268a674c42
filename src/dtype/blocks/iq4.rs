//! Sixteen unevenly spaced levels.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::basic::{Nibbles, nibbles};
use super::{BlockFormat, Rounded, Searched, Values, look_up, peak, to_octets};
use crate::dtype::Type;
use crate::dtype::bits::{ONES, field, put_field};
use crate::dtype::codebooks::IQ4_NL_VALUES;
use crate::dtype::search::{Fit, Levels, Multipliers, Recipe, Sweep, nearest_iq4};
use crate::simd::floats::F32x16;
use crate::simd::vector::Vector;

/// 32 values `d * IQ4_NL_VALUES[code]`, with `qs` as in Q4_0.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq4Nl {
    pub d: f16,
    pub qs: [u8; 16],
}

/// 8 groups of 32 values `d * scale(group) * IQ4_NL_VALUES[code]`, each group's codes as in Q4_0.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq4Xs {
    pub d: f16,
    /// The high two bits of each scale, the first lowest.
    pub scales_h: [u8; 2],
    /// The low four bits of each scale, the first lowest.
    pub scales_l: [u8; 4],
    pub qs: [u8; 128],
}

const SWEEPS: &[Sweep] = &[Sweep::new(-141.0, -101.0, 11), Sweep::new(97.0, 129.0, 9)];

/// The codes of eight levels.
#[inline(always)]
fn codes_of(levels: u64) -> u64 {
    static CODES: [u8; 256] = {
        let (mut codes, mut code) = ([0; 256], 0);
        while code < 16 {
            codes[IQ4_NL_VALUES[code] as u8 as usize] = code as u8;
            code += 1;
        }
        codes
    };
    u64::from_le_bytes(levels.to_le_bytes().map(|level| CODES[usize::from(level)]))
}

impl BlockFormat for BlockIq4Nl {
    const TYPE: Type = Type::IQ4_NL;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for i in 0..2 {
            out[i] = (look_up::<V>(&IQ4_NL_VALUES, Nibbles::octets(&self.qs, i)) * d).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockIq4Nl {
    /// Puts the peak on the lowest level, then fits the scale by least squares with the squared values as weights.
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let peak = peak::<V>(x);
        if peak.abs() < 1e-15 {
            return Self { d: f16::ZERO, qs: nibbles([8 * ONES; 4]) };
        }
        let guess = peak / f32::from(IQ4_NL_VALUES[0]);
        let (mut codes, mut along, mut norm) = ([[0; 2]; 2], 0.0, 0.0);
        for i in 0..2 {
            let x = F32x16::<V>::load(&x[i]);
            let level = nearest_iq4(x * (1.0 / guess));
            let [low, high] = to_octets(level);
            codes[i] = [codes_of(low), codes_of(high)];
            // The order of these products and sums is part of the bytes.
            let weighted = x * x * level;
            along = (weighted * x).to_array().iter().fold(along, |sum, term| sum + term);
            norm = (weighted * level).to_array().iter().fold(norm, |sum, term| sum + term);
        }
        Self {
            d: V::f32_to_f16(if along.is_infinite() { guess } else { along / norm }),
            qs: nibbles(bytemuck::cast(codes)),
        }
    }
}

impl Searched for BlockIq4Nl {
    const RECIPE: Recipe = Recipe::per_block(Levels::Iq4, SWEEPS);

    fn pack(fit: &Fit, block: usize) -> Self {
        Self { d: fit.scales[block], qs: nibbles(std::array::from_fn(|i| codes_of(fit.octet(4 * block + i)))) }
    }
}

impl BlockIq4Xs {
    #[inline(always)]
    pub fn scale(&self, group: usize) -> i8 {
        (field::<4>(&self.scales_l, group) | field::<2>(&self.scales_h, group) << 4) as i8 - 32
    }
}

impl BlockFormat for BlockIq4Xs {
    const TYPE: Type = Type::IQ4_XS;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for group in 0..8 {
            let scale = d * f32::from(self.scale(group));
            for i in [2 * group, 2 * group + 1] {
                out[i] = (look_up::<V>(&IQ4_NL_VALUES, Nibbles::octets(&self.qs, i)) * scale).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq4Xs {
    const RECIPE: Recipe = Recipe::grouped(32, Multipliers::Signed(32), Levels::Iq4, SWEEPS);

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], ..Self::zeroed() };
        for group in 0..8 {
            let scale = (fit.multipliers[group] + 32) as u8;
            put_field::<4>(&mut block.scales_l, group, scale);
            put_field::<2>(&mut block.scales_h, group, scale >> 4);
        }
        (0..32).for_each(|i| Nibbles::put(&mut block.qs, i, codes_of(fit.octet(i))));
        block
    }
}
