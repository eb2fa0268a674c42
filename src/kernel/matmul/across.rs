//! Float products whose lanes are columns. Each weight is broadcast from where it lies, so only the inputs are transposed.
//!
//! That pays for a few columns that nearly fill their vectors. The sums have the order, and the bits, of a panel's.

use std::ops::Range;

use super::engine::{Prefetch, Twin};
use super::float::StripReader;
use super::outer::{Outer, OuterKernel};
use super::{Product, SLICE, STRIP};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Path, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{BYTES, LANES};

/// With more columns, transposing the weights is a small part of the work.
const MOST_COLUMNS: usize = 2 * LANES;
/// Transposing a vector of weights takes about as long as this many multiplications.
const MOST_IDLE_LANES: usize = 4;
/// Strips that are computed together: whole tiles of every kernel.
const STRIPS: usize = 3;

type Lanes = [f32; LANES];

pub fn takes(product: &Product) -> bool {
    let ([_, rows, ..], count) = (product.weights.shape(), product.columns.len());
    (count.next_multiple_of(LANES) - count <= MOST_IDLE_LANES && count <= MOST_COLUMNS && rows >= 2 * count)
        && (product.runs.len() == 1 && product.weights.stored.has_plain_rows())
        && product
            .columns
            .windows(2)
            .all(|pair| [pair[0].input[0] + 1, pair[0].input[1], pair[0].input[2]] == pair[1].input)
        && product.gate.is_none()
}

pub fn compute(exec: &Exec, product: &Product) -> Result<()> {
    Path::ColumnsAsLanes.note();
    let ([depth, rows, ..], count, level) = (product.weights.shape(), product.columns.len(), exec.level());
    let [i1, i2, i3] = product.columns[0].input;
    let inputs = product.inputs.narrowed(1, i1..i1 + count).narrowed(2, i2..i2 + 1).narrowed(3, i3..i3 + 1);
    // An odd pitch spreads the panels over the sets of the cache.
    let mut panels = Scratch::<Lanes>::new(count.div_ceil(LANES) * (depth | 1))?;
    let reader = StripReader::new(inputs.dtype(), level);
    for (first, panel) in (0..count).step_by(LANES).zip(panels.chunks_mut(depth | 1)) {
        reader.read(inputs.narrowed(1, first..count.min(first + LANES)), panel)?;
    }
    let (panels, cost) = (&*panels, STRIP * depth * (count + 4) / 8);
    exec.workers.for_ranges_writing(&[product.output], rows.div_ceil(STRIP), cost, |strips| {
        let mut room = Scratch::<Lanes>::new(2 * STRIPS * STRIP * count.div_ceil(LANES) + LANES)?;
        let (by_rows, by_columns) = room.split_at_mut(STRIPS * STRIP * count.div_ceil(LANES));
        for first in strips.clone().step_by(STRIPS) {
            let own = first * STRIP..rows.min(strips.end.min(first + STRIPS) * STRIP);
            multiply(product, own.clone(), panels, by_rows, level);
            transpose(by_rows, own.len(), count, by_columns, level)?;
            let sums = &mut by_columns[..own.len().div_ceil(STRIP) * count];
            // SAFETY: each strip goes to one task.
            unsafe { product.write(&product.columns, own, sums)? };
        }
        Ok(())
    })
}

/// For each panel, `sums` gets a vector for each of the rows.
fn multiply(product: &Product, rows: Range<usize>, panels: &[Lanes], sums: &mut [Lanes], level: Level) {
    let (weights, kernel) = (product.weights.stored_rows(product.runs[0].matrix, rows), OuterKernel::at(level));
    let ([depth, rows, ..], stride) = (weights.shape(), weights.layout.strides[1]);
    let (count, together) = (panels.len() / (depth | 1), 1 + usize::from(kernel.takes_twins));
    assert!(count * rows <= sums.len());
    // The next rows are requested in the order of memory.
    let advances = count * kernel.prefetches(depth, rows);
    let step = if stride == 4 * depth { (rows * stride).div_ceil(advances.max(1)) } else { 0 };
    let mut prefetch = Prefetch::new(weights.data.wrapping_add(rows.wrapping_mul(stride)), step);
    for start in (0..depth).step_by(SLICE) {
        for panel in (0..count).step_by(together) {
            let outer = Outer {
                vectors: panels[panel * (depth | 1) + start..].as_ptr().cast(),
                depth: SLICE.min(depth - start),
                scalars: weights.data.wrapping_add(4 * start),
                stride,
                columns: rows,
                sums: sums[panel * rows..].as_mut_ptr().cast(),
                accumulate: start > 0,
            };
            let twin = Twin::in_panel((depth | 1) * BYTES, rows * LANES);
            // SAFETY: the panels and the rows have this depth, and each panel has a sum for each row.
            unsafe { kernel.run(outer, (together > 1 && panel + 1 < count).then_some(twin), &mut prefetch) };
        }
    }
}

/// Gives each strip a vector for each of the `count` columns, and may spoil a few vectors after the last.
fn transpose(by_rows: &[Lanes], rows: usize, count: usize, by_columns: &mut [Lanes], level: Level) -> Result<()> {
    let reader = StripReader::new(Type::F32, level);
    for (strip, first) in (0..rows).step_by(STRIP).enumerate() {
        for panel in 0..count.div_ceil(LANES) {
            let sums = &by_rows[panel * rows + first..][..STRIP.min(rows - first)];
            let sums = View::over(sums.as_flattened(), [LANES, sums.len(), 1, 1]);
            reader.read(sums, &mut by_columns[strip * count + panel * LANES..])?;
        }
    }
    Ok(())
}
