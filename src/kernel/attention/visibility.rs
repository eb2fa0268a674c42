//! Which runs of keys the mask hides whole, and which it leaves untouched.

use std::ops::Range;

use super::Attention;
use crate::error::Result;
use crate::kernel::{Exec, Row, RowReader, Scratch, View};

/// Some key of the run can be seen.
pub const VISIBLE: u8 = 1;
/// Some key of the run has a bias other than zero.
pub const BIASED: u8 = 2;

pub struct Visibility<'a> {
    /// The part of the mask that is in use.
    mask: Option<View<'a>>,
    /// For each row of the mask, the flags of each run.
    flags: Scratch<u8>,
    runs: usize,
}

impl<'a> Visibility<'a> {
    pub fn new<const RUN: usize>(exec: &Exec, problem: &Attention<'a>) -> Result<Self> {
        let (keys, queries) = (problem.key_count(), problem.queries.shape()[1]);
        let (runs, mask) = (keys.div_ceil(RUN), problem.mask.map(|mask| mask.narrowed(1, 0..queries)));
        let Some(mask) = mask else { return Ok(Self { mask, flags: Scratch::filled(VISIBLE, runs)?, runs }) };
        let mut flags = Scratch::new(runs * mask.layout.rows())?;
        exec.workers.for_chunks(&mut flags, runs, keys, |first, flags| {
            let mut reader = RowReader::new(mask);
            for (row, flags) in mask.rows(first..mask.layout.rows()).zip(flags.chunks_mut(runs)) {
                let (whole, rest) = reader.row(row)?[..keys].as_chunks::<RUN>();
                flags[runs - 1] = classify(rest);
                vectorized!(flags.iter_mut().zip(whole).for_each(|(flags, biases)| *flags = classify(biases)));
            }
            Ok(())
        })?;
        Ok(Self { mask: Some(mask), flags, runs })
    }

    /// The flags of each run for a row of the output.
    #[inline]
    pub fn of(&self, [head, query, batch]: Row) -> &[u8] {
        let number = self.mask.map_or(0, |mask| {
            let ([i1, i2, i3], [_, n1, n2, _]) = (mask.repeated_row([query, head, batch]), mask.shape());
            i1 + n1 * (i2 + n2 * i3)
        });
        &self.flags[number * self.runs..][..self.runs]
    }

    /// The runs from the first that any row sees to the last.
    pub fn extent(&self) -> Range<usize> {
        let (mut start, mut end, is_visible) = (self.runs, 0, |flags: &u8| flags & VISIBLE != 0);
        for flags in self.flags.chunks(self.runs) {
            start = flags[..start].iter().position(is_visible).unwrap_or(start);
            end += flags[end..].iter().rposition(is_visible).map_or(0, |last| last + 1);
        }
        start.min(end)..end
    }
}

#[inline(always)]
fn classify(biases: &[f32]) -> u8 {
    let (mut visible, mut biased) = (0, 0);
    for bias in biases {
        visible |= bias.to_bits() ^ f32::NEG_INFINITY.to_bits();
        biased |= bias.to_bits();
    }
    u8::from(visible != 0) * VISIBLE + u8::from(biased != 0) * BIASED
}
