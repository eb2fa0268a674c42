//! Computes later products on the same inputs in the fork of the first, and keeps their results until their turn.

use super::driver;
use super::engine::Engine;
use super::token::{self, Meeting};
use super::{Column, IntegerEngine, Operands, Options, Product, Run, Weights};
use crate::error::Result;
use crate::kernel::{Exec, Path, RawView, Scratch, View, ViewMut};
use crate::sys::memory::try_collect;
use crate::tensor::TensorRef;

/// The result of a node whose turn has not come. It holds while nothing writes what it was made from.
pub struct EarlyResult {
    pub node: TensorRef,
    pub made_from: [RawView; 2],
    pub values: Scratch<f32>,
}

/// Fills `output` with the product of the first node, and leaves those of the others with the caches.
///
/// All weights are single matrices that have an [`IntegerEngine`], and the inputs are a few columns. Both are tensors,
/// whose changes the caches hear of.
pub fn multiply_early(exec: &Exec, inputs: View, nodes: &[(TensorRef, Weights<View>)], output: ViewMut) -> Result<()> {
    let (count, mut results) = (inputs.layout.rows(), Vec::with_capacity(nodes.len()));
    let options = Options { share_inputs: true, ..Options::default() };
    let operands = |weights| Operands { options, ..Operands::new(weights, inputs) };
    let mut all = Vec::with_capacity(nodes.len());
    all.push((operands(nodes[0].1), output.raw()));
    for &(node, weights) in &nodes[1..] {
        let mut shape = inputs.shape();
        shape[0] = weights.shape()[1];
        let mut values = Scratch::new(shape[0] * count)?;
        all.push((operands(weights), ViewMut::over(&mut values, shape).raw()));
        results.push(EarlyResult { node, made_from: [inputs.raw(), weights.stored.raw()], values });
    }
    if count == 1 && all.iter().all(|(operands, output)| token::takes(exec, operands, output)) {
        Path::SiblingsOfToken.note();
        let meetings =
            all.iter().map(|(operands, output)| Meeting { operands, matrix: 0, input: [0; 3], output, row: [0; 3] });
        // SAFETY: all were taken, and each has an output of its own.
        unsafe { token::multiply(exec, meetings)? };
    } else {
        multiply_together(exec, &all)?;
    }
    exec.caches.keep_early(results);
    Ok(())
}

fn multiply_together(exec: &Exec, all: &[(Operands, RawView)]) -> Result<()> {
    let mut products = Vec::with_capacity(all.len());
    for &(operands @ Operands { weights, inputs, .. }, output) in all {
        let (engine, count) = (IntegerEngine::new(weights.stored.dtype(), exec.level()), inputs.layout.rows());
        let columns = try_collect(inputs.rows(0..count).map(|row| Column { input: row, output: row }))?;
        let product = Product { operands, output, columns, runs: vec![Run { matrix: [0; 2], columns: 0..count }] };
        products.push((product, engine.ok_or_else(|| error!("{} has no integer kernels", weights.stored.layout))?));
    }
    let products: Vec<_> = products.iter().map(|(product, engine)| (product, engine as &dyn Engine)).collect();
    driver::compute_together(exec, &products)
}
