//! The settings of a rope, and the frequencies that follow from them.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::tensor::TensorRef;

/// The values of [`Rope::mode`].
pub mod mode {
    /// Neighbours form a pair.
    pub const NORMAL: i32 = 0;
    /// Each element of the first half pairs with one of the second, as in all the modes below.
    pub const NEOX: i32 = 2;
    /// A token has four positions, and each section of pairs follows one of them.
    pub const MULTI: i32 = 8;
    /// [`MULTI`] over the whole row, with the frequencies starting anew in each section.
    pub const VISION: i32 = 24;
    /// [`MULTI`] with the pairs dealt out to the first three sections in turn.
    pub const INTERLEAVED: i32 = 40;
}

/// The scalar arguments of a rope, named as in C.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub n_dims: i32,
    pub mode: i32,
    pub sections: [i32; 4],
    pub n_ctx_orig: i32,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub ext_factor: f32,
    pub attn_factor: f32,
    pub beta_fast: f32,
    pub beta_slow: f32,
}

impl Rope {
    /// A base of 10000, without scaling.
    pub fn plain(n_dims: i32, mode: i32) -> Self {
        let (freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow) = (10000.0, 1.0, 0.0, 1.0, 0.0, 0.0);
        Self {
            n_dims,
            mode,
            sections: [0; 4],
            n_ctx_orig: 0,
            freq_base,
            freq_scale,
            ext_factor,
            attn_factor,
            beta_fast,
            beta_slow,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Params {
    pub unused: i32,
    pub n_dims: i32,
    pub mode: i32,
    /// The inverse of `truncate`.
    pub exact_range: i32,
    pub n_ctx_orig: i32,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub ext_factor: f32,
    pub attn_factor: f32,
    pub beta_fast: f32,
    pub beta_slow: f32,
    pub sections: [i32; 4],
    pub offset: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pairing {
    Neighbours,
    Halves,
}

impl From<Rope> for Params {
    fn from(rope: Rope) -> Self {
        let Rope {
            n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow, ..
        } = rope;
        let sections = if mode & mode::MULTI != 0 { rope.sections } else { [0; 4] };
        Self {
            n_dims,
            mode,
            n_ctx_orig,
            freq_base,
            freq_scale,
            ext_factor,
            attn_factor,
            beta_fast,
            beta_slow,
            sections,
            ..Self::zeroed()
        }
    }
}

impl Params {
    /// The other methods rely on this.
    pub fn check(&self, a: TensorRef, positions: TensorRef, factors: Option<TensorRef>) -> Result<()> {
        let (Self { n_dims, mode, offset, sections, .. }, [len, _, tokens, _]) = (*self, a.shape());
        ensure!(
            matches!(mode, mode::NORMAL | mode::NEOX | mode::MULTI | mode::VISION | mode::INTERLEAVED),
            "the mode {mode} is none of the GGML_ROPE_TYPE values 0, 2, 8, 24 and 40"
        );
        ensure!(n_dims >= 0 && n_dims % 2 == 0, "n_dims must be even and not negative, not {n_dims}");
        ensure!(offset >= 0 && offset % 2 == 0, "the offset must be even and not negative, not {offset}");
        ensure!(
            offset as usize + n_dims as usize <= len,
            "{n_dims} elements from offset {offset} do not fit in a row of {a}"
        );
        ensure!(
            mode != mode::VISION || (n_dims as usize == len / 2 && offset == 0),
            "a vision rope needs an n_dims of half a row of {a} and no offset, not {n_dims} and {offset}"
        );
        ensure!(
            self.axes() == 1 || (sections.iter().all(|&len| len >= 0) && sections[..3] != [0; 3]),
            "the sections {sections:?} must not be negative, and one of the first three must be positive"
        );
        ensure!(
            positions.shape() == [self.axes() * tokens, 1, 1, 1],
            "the positions {positions} must be a vector of {} for each of the {tokens} tokens of {a}",
            self.axes()
        );
        if let Some(factors) = factors {
            ensure!(
                self.pairs() == 0 || (factors.shape()[0] >= self.pairs() && !factors.is_empty()),
                "{factors} must have a frequency factor for each of {} pairs",
                self.pairs()
            );
        }
        Ok(())
    }

    /// Positions for each token.
    pub fn axes(&self) -> usize {
        if self.mode & mode::MULTI != 0 { 4 } else { 1 }
    }

    pub fn pairs(&self) -> usize {
        self.n_dims as usize / if self.mode == mode::VISION { 1 } else { 2 }
    }

    pub fn pairing(&self) -> Pairing {
        if self.mode == mode::NORMAL { Pairing::Neighbours } else { Pairing::Halves }
    }

    /// Which of a token's positions turns `pair`, and the pair's place in the falling series of frequencies.
    fn axis_and_rank(&self, pair: usize) -> (usize, usize) {
        if self.axes() == 1 {
            return (0, pair);
        }
        let sections = self.sections.map(|len| len as usize);
        let mut place = pair % sections.iter().sum::<usize>();
        if self.mode == mode::INTERLEAVED {
            return (if place / 3 < sections[place % 3] { place % 3 } else { 3 }, pair);
        }
        let mut axis = 0;
        while place >= sections[axis] {
            (place, axis) = (place - sections[axis], axis + 1);
        }
        (axis, if self.mode == mode::VISION { place } else { pair })
    }

    /// Writes for each pair its axis, and its angle for each unit of position. `factors` may be empty.
    pub fn frequencies(&self, factors: &[f32], axes: &mut [u8], frequencies: &mut [f64]) {
        let ratio = f64::from(self.freq_base).powf(-2.0 / f64::from(self.n_dims));
        let (scale, truncate) = (f64::from(self.freq_scale), self.exact_range == 0);
        let [low, high] = yarn_correction_range(
            self.n_dims,
            self.n_ctx_orig,
            self.freq_base,
            self.beta_fast,
            self.beta_slow,
            truncate,
        )
        .map(f64::from);
        for pair in 0..self.pairs() {
            let (axis, rank) = self.axis_and_rank(pair);
            // YaRN leaves fast pairs unscaled, scales slow ones, and blends in between.
            let unscaled = match self.ext_factor {
                0.0 => 0.0,
                weight => f64::from(weight) * (1.0 - ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0)),
            };
            let factor = factors.get(pair).map_or(1.0, |&factor| f64::from(factor));
            axes[pair] = axis as u8;
            frequencies[pair] = ratio.powi(rank as i32) / factor * (scale + (1.0 - scale) * unscaled);
        }
    }

    /// What each rotated element is multiplied by.
    pub fn magnitude(&self) -> f32 {
        let yarn = if self.ext_factor == 0.0 { 1.0 } else { 1.0 - 0.1 * f64::from(self.freq_scale).ln() };
        (f64::from(self.attn_factor) * yarn) as f32
    }
}

/// The pairs that make `beta_fast` and `beta_slow` turns over the original context: YaRN blends between them.
pub fn yarn_correction_range(
    n_dims: i32,
    n_ctx_orig: i32,
    freq_base: f32,
    beta_fast: f32,
    beta_slow: f32,
    truncate: bool,
) -> [f32; 2] {
    let [low, high] = [beta_fast, beta_slow]
        .map(|turns| n_dims as f32 * (n_ctx_orig as f32 / (turns * TAU)).ln() / (2.0 * freq_base.ln()));
    let [low, high] = if truncate { [low.floor(), high.ceil()] } else { [low, high] };
    [low.max(0.0), high.min(n_dims as f32 - 1.0)]
}
