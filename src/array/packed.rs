//! Products with packed weights. All operands are contiguous F32, or rounded inputs.

use std::ffi::CStr;
use std::sync::Arc;

use super::functions::unary_floats;
use super::operand::{typed, typed_mut};
use crate::error::Result;
use crate::kernel::matmul::packed::{Finish, Inputs, PackedMatrix, Records};
use crate::kernel::{Activation, Exec, OwnKernel};
use crate::layers::Unary;

/// Gives the record of each row.
pub struct RoundInputs(pub Records);

impl OwnKernel for RoundInputs {
    fn name(&self) -> &'static CStr {
        c"ROUND_INPUTS"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        self.0.fill(exec, typed(inputs[0]), output)
    }
}

/// Its first input is the rows, or their records. The numbers name other inputs.
#[derive(Clone)]
pub struct PackedProduct {
    pub matrix: Arc<PackedMatrix>,
    pub records: Option<Records>,
    pub bias: Option<usize>,
    pub residual: Option<usize>,
    pub activation: Option<Unary>,
}

impl OwnKernel for PackedProduct {
    fn name(&self) -> &'static CStr {
        c"PACKED_PRODUCT"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let rows = match &self.records {
            Some(records) => Inputs::Rounded(records, inputs[0]),
            None => Inputs::Exact(typed(inputs[0])),
        };
        let function =
            self.activation.map(|function| move |[x]: [&[f32]; 1], y: &mut [f32]| unary_floats(function, x, y));
        let [bias, residual] = [self.bias, self.residual].map(|input| input.map(|input| typed(inputs[input])));
        let activation = function.as_ref().map(|function| Activation::Function(function));
        self.matrix.multiply(exec, rows, Finish { bias, residual, activation }, typed_mut(output))
    }
}
