//! Products with constant weights that are packed once, in the very order in which the kernels read them.
//!
//! They are floats, or integers of 4 or 8 bits with F32 scales and zero points, which none of ggml's types can hold.

mod matrix;
mod rounding;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

pub use self::matrix::{Integers, PackedMatrix};
pub use self::rounding::{Records, Rounding};
use self::tile::{Kernels, TOKENS, Tile, WIDEST};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Activation, Exec, Scratch};
use crate::simd::prefetch;
use crate::simd::vector::{BYTES, LANES};

/// Floats are summed over this much of the depth at a time, so that the weights for it stay cached.
const SLICE: usize = 512;
/// Up to this many tokens multiply integer weights as they are decoded. More share a panel of floats.
const DIRECT_TOKENS: usize = 4;
/// The tokens that meet the weights in one pass should stay in L2. Too few would fetch the weights too often.
const PASS_BYTES: usize = 384 << 10;
const PASS_TOKENS: [usize; 2] = [16 * TOKENS, 48 * TOKENS];
/// With few bundles, passes get shorter so that all threads end together.
const ITEMS_PER_THREAD: usize = 4;
const FEWEST_SHARED_TOKENS: usize = 4 * TOKENS;

#[derive(Clone, Copy)]
pub enum Inputs<'a> {
    /// A row for each token.
    Exact(&'a [f32]),
    /// What these records have made of such rows.
    Rounded(&'a Records, &'a [u8]),
}

/// Something that is done to the sums while they are in the cache.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// It has a term for each output, or for each element of the result.
    Add(&'a [f32]),
    Multiply(&'a [f32]),
    Apply(Activation<'a>),
}

/// Only `multiply` makes one, after checking the operands' sizes.
struct Product<'a> {
    matrix: &'a PackedMatrix,
    kernels: Kernels,
    records: Option<&'a Records>,
    /// The tokens' rows or records, and the bytes of each.
    rows: &'a [u8],
    stride: usize,
    has_panel: bool,
    steps: &'a [Step<'a>],
    output: *mut f32,
}

// SAFETY: tasks write different parts of the output, and only read the rest.
unsafe impl Sync for Product<'_> {}

impl PackedMatrix {
    /// Fills a row of `output` for each token. Each sum is taken in an order that the sizes alone fix.
    pub fn multiply(&self, exec: &Exec, inputs: Inputs, steps: &[Step], output: &mut [f32]) -> Result<()> {
        let (tokens, mut padded) = (output.len() / self.outputs, None);
        let (records, rows, stride): (_, &[u8], _) = match inputs {
            Inputs::Rounded(records, bytes) => {
                assert!(records.suit(self));
                (Some(records), bytes, records.bytes())
            }
            Inputs::Exact(rows) if self.depth == self.inputs => (None, bytemuck::cast_slice(rows), 4 * self.depth),
            Inputs::Exact(rows) => {
                let padded = padded.insert(Scratch::filled(0f32, tokens * self.depth)?);
                for (padded, row) in padded.chunks_mut(self.depth).zip(rows.chunks(self.inputs)) {
                    padded[..self.inputs].copy_from_slice(row);
                }
                (None, bytemuck::cast_slice(padded), 4 * self.depth)
            }
        };
        assert!(output.len() == tokens * self.outputs && rows.len() == tokens * stride);
        let has_panel = records.is_none() && self.bits < 32 && tokens > DIRECT_TOKENS;
        let (kernels, output) = (Kernels::at(self.level), output.as_mut_ptr());
        let product = Product { matrix: self, kernels, records, rows, stride, has_panel, steps, output };
        let (tiles, bundles) = (tokens.div_ceil(TOKENS), self.outputs.div_ceil(self.width));
        let cost = |tokens: usize| self.width * self.depth / if records.is_some() { 32 } else { 8 } * (tokens + 4);
        let threads = exec.workers.threads_for(cost(tokens).saturating_mul(bundles))?;
        let for_threads = (ITEMS_PER_THREAD * (threads - 1)).div_ceil(bundles).min(tokens / FEWEST_SHARED_TOKENS);
        let passes = tokens.div_ceil((PASS_BYTES / stride).clamp(PASS_TOKENS[0], PASS_TOKENS[1])).max(for_threads);
        let longest = tokens.min(tiles.div_ceil(passes.max(1)) * TOKENS);
        exec.workers.for_ranges(passes * bundles, cost(longest), |items| {
            let mut sums = Scratch::new(longest.next_multiple_of(TOKENS) * self.width)?;
            let mut panel = Scratch::new(if has_panel { SLICE.min(self.depth) * self.width } else { 0 })?;
            for item in items {
                let own = share(tiles, passes, item / bundles);
                let own = own.start * TOKENS..tokens.min(own.end * TOKENS);
                // SAFETY: each item goes to one task.
                unsafe { product.compute(item % bundles, own, &mut sums, &mut panel) };
            }
            Ok(())
        })
    }
}

impl Product<'_> {
    /// # Safety
    /// No other task has this bundle of these tokens.
    unsafe fn compute(&self, bundle: usize, tokens: Range<usize>, sums: &mut [f32], panel: &mut [f32]) {
        let (Self { matrix, kernels, records, .. }, &PackedMatrix { depth, width, bits, .. }) = (self, self.matrix);
        let (kernel, slice) = match records {
            Some(_) => (kernels.rounded[bits / 8], depth),
            None if bits == 32 || self.has_panel => (kernels.floats, SLICE),
            None => (kernels.decoding[bits / 8], depth),
        };
        for start in (0..depth).step_by(slice) {
            let (part, mut tile) = (start..depth.min(start + slice), Tile::of(matrix, bundle, *records));
            let stored = matrix.values(bundle, part.clone());
            // What follows is requested at the pace of the arithmetic.
            (tile.weights, tile.ahead) = (stored.as_ptr(), stored.as_ptr_range().end);
            (tile.depth, tile.stride, tile.accumulates) = (part.len(), self.stride, start > 0);
            let word = if self.has_panel { bits } else { 32 };
            tile.pace = (4 * width * word / 32).div_ceil(tokens.len().div_ceil(TOKENS)).min(BYTES);
            if self.has_panel {
                (kernels.decode[bits / 8])(matrix, bundle, part.clone(), panel);
                tile.weights = panel.as_ptr().cast();
            }
            for first in tokens.clone().step_by(TOKENS) {
                let own = first..tokens.end.min(first + TOKENS);
                let sums =
                    &mut sums[if slice < depth { (first - tokens.start) * width } else { 0 }..][..TOKENS * width];
                (tile.tokens, tile.sums) = (own.len(), sums.as_mut_ptr());
                tile.rows = self.rows[first * self.stride + 4 * start..].as_ptr();
                if part.end == depth {
                    self.request(bundle, own.clone());
                }
                // SAFETY: the weights and the rows cover this part of the depth, in the forms that the kernel reads.
                unsafe { kernel(&mut tile) };
                if part.end == depth {
                    // SAFETY: the caller's promise.
                    unsafe { self.write(bundle, own, sums) };
                }
            }
        }
    }

    /// Fetches what `write` will touch. The rows are too far apart for the CPU to foresee.
    fn request(&self, bundle: usize, tokens: Range<usize>) {
        let PackedMatrix { outputs, width, .. } = *self.matrix;
        let terms = self.steps.iter().filter_map(|step| match step {
            Step::Add(terms) | Step::Multiply(terms) if terms.len() > outputs => Some(terms.as_ptr()),
            _ => None,
        });
        for start in terms.chain([self.output.cast_const()]) {
            for row in tokens.clone().map(|token| start.wrapping_add(token * outputs + bundle * width)) {
                (0..width / LANES).for_each(|strip| prefetch::to_l2(row.wrapping_add(strip * LANES).cast()));
            }
        }
    }

    /// # Safety
    /// As for `compute`.
    unsafe fn write(&self, bundle: usize, tokens: Range<usize>, sums: &mut [f32]) {
        let PackedMatrix { outputs, width, .. } = *self.matrix;
        let (first, sums) = (bundle * width, &mut sums[..tokens.len() * width]);
        let len = width.min(outputs - first);
        let mut finish = inlined!(|len: usize| {
            let part = Part { tokens: tokens.clone(), first, len, width, outputs };
            if self.records.is_some_and(Records::have_offsets) {
                let offset = inlined!(|token: usize| Records::offset(&self.rows[..(token + 1) * self.stride]));
                part.combine(sums, &self.matrix.row_sums, offset, |sum, term| sum + term);
            }
            for step in self.steps {
                match step {
                    Step::Add(terms) => part.combine(sums, terms, |_| 1.0, |sum, term| sum + term),
                    Step::Multiply(terms) => part.combine(sums, terms, |_| 1.0, |sum, term| sum * term),
                    Step::Apply(activation) => activation.apply(sums),
                }
            }
            for (token, sums) in tokens.clone().zip(sums.chunks_exact(width)) {
                // SAFETY: these elements lie in the output, and are this task's.
                unsafe { self.output.add(token * outputs + first).copy_from_nonoverlapping(sums.as_ptr(), len) };
            }
        });
        // A length that the compiler knows needs no loops.
        vectorized!(match len {
            WIDEST => finish(WIDEST),
            LANES => finish(LANES),
            _ => finish(len),
        })
    }
}

/// Where a tile lies in the result: `len` of the outputs from `first` on.
struct Part {
    tokens: Range<usize>,
    first: usize,
    len: usize,
    width: usize,
    outputs: usize,
}

impl Part {
    /// Combines each sum with its term, times the `factor` of its token.
    #[inline(always)]
    fn combine(
        &self,
        sums: &mut [f32],
        terms: &[f32],
        factor: impl Fn(usize) -> f32,
        operation: impl Fn(f32, f32) -> f32,
    ) {
        let pitch = if terms.len() > self.outputs { self.outputs } else { 0 };
        for (token, sums) in self.tokens.clone().zip(sums.chunks_exact_mut(self.width)) {
            let (factor, (whole, rest)) = (factor(token), sums[..self.len].as_chunks_mut::<LANES>());
            let (terms, others) = terms[token * pitch + self.first..][..self.len].as_chunks::<LANES>();
            for (sums, &terms) in whole.iter_mut().zip(terms) {
                *sums = std::array::from_fn(|lane| operation(sums[lane], terms[lane] * factor));
            }
            rest.iter_mut().zip(others).for_each(|(sum, term)| *sum = operation(*sum, term * factor));
        }
    }
}
