//! Joins the softmaxes over segments of the keys. The operands alone fix the segments, so threads do not change the bits.

use std::ops::Range;

use super::{Attention, Groups, reference};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Exec, RawView, Row, Scratch};
use crate::simd::reduce;

/// The highest score so far, and the sum of the exponentials of the scores less that.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub top: f32,
    pub total: f32,
}

impl Softmax {
    /// The top is finite, so that hidden keys weigh zero rather than NaN.
    pub const EMPTY: Self = Self { top: f32::MIN, total: 0.0 };
}

pub struct Merger<'a> {
    problem: &'a Attention<'a>,
    output: RawView,
    runs: Range<usize>,
    pub segments: usize,
    /// With several segments, for each row of the output and each segment: the softmax, then the weighted values.
    partials: Scratch<f32>,
}

impl<'a> Merger<'a> {
    /// Cuts `runs` of keys into this many nearly equal segments, or at least one.
    pub fn new(&Groups { problem, output, .. }: &Groups<'a>, runs: Range<usize>, segments: usize) -> Result<Self> {
        let segments = segments.max(1);
        let partials =
            Scratch::new(if segments > 1 { output.layout.rows() * segments * (2 + output.shape()[0]) } else { 0 })?;
        Ok(Self { problem, output, runs, segments, partials })
    }

    pub fn runs(&self, segment: usize) -> Range<usize> {
        let own = share(self.runs.len(), self.segments, segment);
        self.runs.start + own.start..self.runs.start + own.end
    }

    /// Takes the values weighted by `softmax`.
    ///
    /// # Safety
    /// Nobody else delivers this row of this segment.
    pub unsafe fn deliver(&self, row: Row, segment: usize, softmax: Softmax, sums: &mut [f32]) -> Result<()> {
        if self.segments == 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.normalize(row, softmax, sums) };
        }
        let [width, heads, queries, _] = self.output.shape();
        let start = ((row[0] + heads * (row[1] + queries * row[2])) * self.segments + segment) * (2 + width);
        assert!(start + 2 + width <= self.partials.len());
        // SAFETY: the part lies inside the scratch, and is this caller's alone.
        let partial = unsafe { std::slice::from_raw_parts_mut(self.partials.shared_ptr().add(start), 2 + width) };
        (partial[0], partial[1]) = (softmax.top, softmax.total);
        partial[2..].copy_from_slice(sums);
        Ok(())
    }

    /// Writes the output once every row of every segment is delivered.
    pub fn finish(&self, exec: &Exec) -> Result<()> {
        let (output, width) = (self.output, self.output.shape()[0]);
        let row_len = self.segments * (2 + width);
        exec.workers.for_ranges_writing(
            &[output],
            self.partials.len() / row_len,
            row_len + 64 * self.segments,
            |numbers| {
                let mut sums = Scratch::new(width)?;
                for (row, partials) in
                    output.rows(numbers.clone()).zip(self.partials[numbers.start * row_len..].chunks(row_len))
                {
                    let top = partials.chunks(2 + width).fold(Softmax::EMPTY.top, |top, partial| top.max(partial[0]));
                    let mut total = 0.0;
                    sums.fill(0.0);
                    for partial in partials.chunks(2 + width) {
                        let weight = (partial[0] - top).exp();
                        total += weight * partial[1];
                        vectorized!(sums.iter_mut().zip(&partial[2..]).for_each(|(sum, part)| *sum += weight * part));
                    }
                    // SAFETY: each row goes to one task.
                    unsafe { self.normalize(row, Softmax { top, total }, &mut sums)? };
                }
                Ok(())
            },
        )
    }

    /// Writes a row of the output.
    ///
    /// # Safety
    /// No other task writes that row.
    unsafe fn normalize(&self, row: Row, Softmax { top, total }: Softmax, sums: &mut [f32]) -> Result<()> {
        let (mut weight, mut total) = (1.0, total);
        if let Some(sinks) = self.problem.sinks {
            let highest = top.max(sinks[row[0]]);
            weight = (top - highest).exp();
            total = total * weight + (sinks[row[0]] - highest).exp();
        }
        let factor = if total == 0.0 { 0.0 } else { weight / total };
        let check = vectorized! {
            sums.iter_mut().for_each(|sum| *sum *= factor);
            reduce::sum(sums, |sum| sum * 0.0)
        };
        // The kernels multiply hidden keys by zero, which is wrong if they hold NaN or infinity.
        if check.is_nan() {
            reference::attend_row(self.problem, row, sums)?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.output.write(row, 0, sums) }
    }
}
