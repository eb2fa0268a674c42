//! The product by its definition: decoded weights, dotted with the inputs.

use super::weights::STRIP;
use super::{Operands, Product, quantize};
use crate::error::Result;
use crate::kernel::{Exec, Scratch};
use crate::simd::reduce;

pub fn compute(exec: &Exec, product: &Product) -> Result<()> {
    let Product { operands: Operands { weights, inputs, gate, .. }, output, columns, runs } = product;
    assert!(gate.is_none());
    let ([depth, rows, ..], input_block) = (weights.shape(), product.input_block());
    let mut rounded = Scratch::<f32>::new(depth.saturating_mul(columns.len()))?;
    exec.workers.for_chunks(&mut rounded, depth, 4 * depth, |first, values| {
        for (column, values) in columns[first..].iter().zip(values.chunks_mut(depth)) {
            inputs.read(column.input, 0, values)?;
            input_block.inspect(|&block| quantize::round_trip(values, block));
        }
        Ok(())
    })?;

    let strips = rows.div_ceil(STRIP);
    let cost = STRIP * depth * columns.len().div_ceil(runs.len().max(1));
    exec.workers.for_ranges_writing(&[*output], runs.len() * strips, cost, |items| {
        let mut decoded = Scratch::<f32>::new(STRIP * depth)?;
        for item in items {
            let (run, first) = (&runs[item / strips], item % strips * STRIP);
            let count = STRIP.min(rows - first);
            let strip = weights.rows(run.matrix, first..first + count)?;
            for row in 0..count {
                strip.view().read([row, 0, 0], 0, &mut decoded[row * depth..][..depth])?;
            }
            for index in run.columns.clone() {
                let (input, mut sums) = (&rounded[index * depth..][..depth], [0.0; STRIP]);
                for (row, sum) in sums[..count].iter_mut().enumerate() {
                    *sum = vectorized!(reduce::dot(&decoded[row * depth..][..depth], input)) as f32;
                }
                // SAFETY: each strip of a run goes to one task.
                unsafe { product.write(&columns[index..=index], first..first + count, &mut [sums])? };
            }
        }
        Ok(())
    })
}
