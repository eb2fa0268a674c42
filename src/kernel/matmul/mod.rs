//! Matrix products.

use super::{Exec, RowReader, View};
use crate::error::Result;
use crate::simd::reduce;

/// `output[m, n] = Σ weights[k, m] · inputs[k, n]` for each index of dimensions 2 and 3, along which each matrix of
/// weights serves a run of consecutive inputs. Any types and strides will do.
pub fn multiply(exec: &Exec, weights: View, inputs: View, output: View) -> Result<()> {
    let (weights, inputs) = (exec.input(weights)?, exec.input(inputs)?);
    let (weights, inputs) = (weights.view(), inputs.view());
    let ([k, _, w2, w3], [_, _, n2, n3]) = (weights.shape(), inputs.shape());
    exec.map_rows(output, [inputs], k, |[_, i2, i3], [x], y| {
        let mut weights = RowReader::new(weights);
        for (row, y) in y.iter_mut().enumerate() {
            let w = weights.row([row, i2 / (n2 / w2), i3 / (n3 / w3)])?;
            *y = vectorized!(reduce::dot(w, x)) as f32;
        }
        Ok(())
    })
}
