//! The gradients of weights that meet only some of the inputs: a convolution's filters, and experts. All operands are
//! contiguous, and the result's rows are whole vectors.

use std::ffi::CStr;

use super::operand::{typed, typed_mut};
use crate::error::Result;
use crate::kernel::matmul::TabledProduct;
use crate::kernel::{Exec, OwnKernel, Scratch};
use crate::sys::memory::{try_collect, try_filled};

/// Rows of the right operand that stay in L1 while the left one passes them.
const DEPTH: usize = 96;
/// Rows of the result in one item: whole tiles of every size.
const ROWS: usize = 24;

/// Its inputs are padded images, and the gradient of the result as `[images, places, filters]`. It gives
/// `[groups, taps, filters]`, with the sums over each group of images, and never unfolds a patch.
pub struct FilterGradient {
    /// Where each tap of each channel lies in an image, at the first place.
    pub taps: Vec<usize>,
    /// What each place adds to that.
    pub places: Vec<usize>,
    pub images: usize,
    pub groups: usize,
    pub filters: usize,
}

impl OwnKernel for FilterGradient {
    fn name(&self) -> &'static CStr {
        c"FILTER_GRADIENT"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (Self { taps, places, images, groups, filters }, [pixels, slopes]) =
            (self, [0, 1].map(|at| typed(inputs[at])));
        let (image_len, filters) = (pixels.len() / images, *filters);
        let cost = ROWS * filters * places.len() * images / groups / 8;
        exec.workers.for_chunks(typed_mut::<f32>(output), ROWS * filters, cost, |first, mut sums| {
            sums.fill(0.0);
            let mut row = first * ROWS;
            while !sums.is_empty() {
                let (group, tap) = (row / taps.len(), row % taps.len());
                let rows = &taps[tap..taps.len().min(tap + sums.len() / filters)];
                for image in group * images / groups..(group + 1) * images / groups {
                    for (piece, depths) in places.chunks(DEPTH).enumerate() {
                        let left = &pixels[image * image_len..][..image_len];
                        let right = &slopes[(image * places.len() + piece * DEPTH) * filters..];
                        TabledProduct { left, rows, depths, right, stride: filters, columns: filters }
                            .add_to(sums, filters);
                    }
                }
                (sums, row) = (&mut sums[rows.len() * filters..], row + rows.len());
            }
            Ok(())
        })
    }
}

/// Its inputs are the gradient `[slots, outputs]`, the inputs `[slots, inputs]` and each slot's I32 expert. It gives
/// `[experts, outputs, inputs]`.
pub struct ExpertGradient {
    pub outputs: usize,
    pub inputs: usize,
}

impl OwnKernel for ExpertGradient {
    fn name(&self) -> &'static CStr {
        c"EXPERT_GRADIENT"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (left, values, ids) = (typed::<f32>(inputs[0]), typed::<f32>(inputs[1]), typed::<i32>(inputs[2]));
        let (output, columns, matrix) = (typed_mut::<f32>(output), self.inputs, self.outputs * self.inputs);
        let (rows, mut slots) = (try_collect(0..self.outputs)?, try_filled(Vec::new(), output.len() / matrix)?);
        ids.iter().enumerate().for_each(|(slot, &id)| slots[id as usize].push(slot));
        exec.workers.for_chunks(output, matrix, matrix * (1 + ids.len() / slots.len() / 8), |first, output| {
            let mut right = Scratch::new(DEPTH * columns)?;
            for (slots, sums) in slots[first..].iter().zip(output.chunks_mut(matrix)) {
                sums.fill(0.0);
                for slots in slots.chunks(DEPTH) {
                    for (slot, row) in slots.iter().zip(right.chunks_mut(columns)) {
                        row.copy_from_slice(&values[slot * columns..][..columns]);
                    }
                    let depths: Vec<_> = slots.iter().map(|slot| slot * self.outputs).collect();
                    TabledProduct { left, rows: &rows, depths: &depths, right: &right, stride: columns, columns }
                        .add_to(sums, columns);
                }
            }
            Ok(())
        })
    }
}
