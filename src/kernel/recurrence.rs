//! Runs a recurrence whose state is a matrix for each head of each sequence.
//!
//! Where the rows of that matrix evolve independently, it is cut into tiles, and each tile stays in L1 for all tokens.
//! A tile evolves in the place of its final snapshot.

use std::ops::Range;

use super::rows::RowWriter;
use super::{Exec, Path, RowReader, Scratch, Source, Strided, ViewMut};
use crate::error::Result;
use crate::simd::matrix::State;

/// Floats in a tile.
const TILE: usize = 4096;

/// The sizes of a recurrence. Its result is the outputs, `[rows, heads, tokens, sequences]`, followed by `snapshots`
/// sets of states, each `[row_len, rows, heads, sequences]`: the final one, the one a token earlier, and so on.
#[derive(Clone, Copy, Debug)]
pub struct Recurrence {
    pub row_len: usize,
    pub rows: usize,
    pub heads: usize,
    pub tokens: usize,
    pub sequences: usize,
    pub snapshots: usize,
    /// Whether each row's next value and output depend on no other row.
    pub independent_rows: bool,
}

/// Some rows of one head's state.
pub struct StateRows {
    pub sequence: usize,
    pub head: usize,
    pub rows: Range<usize>,
}

impl Recurrence {
    /// Elements in the result.
    pub fn elements(&self) -> Result<usize> {
        let elements = || {
            let each_row = self.row_len.checked_mul(self.snapshots)?.checked_add(self.tokens)?;
            [self.rows, self.heads, self.sequences].into_iter().try_fold(each_row, usize::checked_mul)
        };
        elements().ok_or_else(|| error!("the result is too large: the size of {} snapshots overflows", self.snapshots))
    }

    /// Sequence `i` starts from state number `origin(i)` of `states`, a contiguous tensor. For each tile, `stepper`
    /// makes a function that takes a token's number, advances the tile by that token and fills its outputs.
    /// Snapshots from before the first token are left unwritten.
    pub fn run<S: FnMut(usize, State, &mut [f32]) -> Result<()>>(
        &self,
        exec: &Exec,
        states: Source,
        origin: impl Fn(usize) -> usize + Sync,
        result: ViewMut,
        stepper: impl Fn(StateRows) -> Result<S> + Sync,
    ) -> Result<()> {
        let Self { row_len, rows, heads, tokens, sequences, snapshots, .. } = *self;
        let (needed, has) = (self.elements()?, result.layout().elements());
        ensure!(has == needed, "the result has {has} elements, but its outputs and states take {needed}");
        let states = exec.input(states)?;
        let (states, result) = (flat(states.view())?, flat(result)?.raw());
        let tile_rows = if self.independent_rows { (TILE / row_len.max(1)).max(4) / 4 * 4 } else { rows }.max(1);
        let (tiles, outputs) = (rows.div_ceil(tile_rows), rows * heads * tokens * sequences);
        let copies_first = tokens == 0 || exec.is_reference();
        Path::StateMovedByFirstToken.note_if(!copies_first);

        let cost = (tile_rows.min(rows) * row_len + 64).saturating_mul(tokens + 1);
        exec.workers.for_ranges_writing(&[result], tiles * heads * sequences, cost, |numbers| {
            let (mut room, mut writer) = (Scratch::<f32>::new(tile_rows.min(rows))?, RowWriter::new(result, false));
            let mut reader = RowReader::new(states);
            for number in numbers {
                let (first, head, sequence) =
                    (number % tiles * tile_rows, number / tiles % heads, number / tiles / heads);
                let count = tile_rows.min(rows - first);
                let out = &mut room[..count];
                let row_in = |set: usize| (set * heads + head) * rows + first;
                let snapshot = |age: usize| outputs + row_in(age * sequences + sequence) * row_len;

                // SAFETY: each tile has its own rows in the outputs of every token, and in every snapshot.
                let write = |start: usize, values: &[f32]| unsafe { result.write([0; 3], start, values) };

                let advance = |state: &mut [f32]| {
                    let start = row_in(origin(sequence)) * row_len;
                    let mut elsewhere = Some(reader.part([0; 3], start..start + state.len())?);
                    if copies_first {
                        State { elsewhere: elsewhere.take(), home: state }.settled();
                    }
                    let mut step = stepper(StateRows { sequence, head, rows: first..first + count })?;
                    for (token, age) in (0..tokens).rev().enumerate() {
                        step(token, State { elsewhere: elsewhere.take(), home: state }, out)?;
                        write(row_in(sequence * tokens + token), out)?;
                        if (1..snapshots).contains(&age) {
                            write(snapshot(age), state)?;
                        }
                    }
                    Ok(())
                };
                // SAFETY: as above, and the first states lie apart from it.
                unsafe { writer.fill([0; 3], snapshot(0)..snapshot(0) + count * row_len, advance)? };
            }
            Ok(())
        })
    }
}

fn flat<A>(view: Strided<A>) -> Result<Strided<A>> {
    let layout = *view.layout();
    view.reshaped([layout.elements(), 1, 1, 1]).ok_or_else(|| error!("{layout} must be contiguous"))
}
