//! Products with packed weights. All operands are contiguous F32, or rounded inputs.

use std::ffi::CStr;
use std::sync::Arc;

use super::functions::unary_floats;
use super::operand::{typed, typed_mut};
use crate::error::Result;
use crate::kernel::matmul::packed::{Inputs, PackedMatrix, Records, Step};
use crate::kernel::{Activation, Exec, OwnKernel};
use crate::layers::{Binary, Unary};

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

/// What follows a product. It gives a formula's bits.
#[derive(Clone, Copy)]
pub enum Sequel {
    /// The input with this number, which has a term for each output or for each element.
    Add(usize),
    Multiply(usize),
    Unary(Unary),
    /// `Add`, `Mul` or `Div`, and the second operand.
    Constant(Binary, f32),
    Clip([f32; 2]),
}

/// Its first input is the rows, or their records.
#[derive(Clone)]
pub struct PackedProduct {
    pub matrix: Arc<PackedMatrix>,
    pub records: Option<Records>,
    pub sequels: Vec<Sequel>,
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
        let function = |&sequel: &Sequel| {
            move |[x]: [&[f32]; 1], y: &mut [f32]| match sequel {
                Sequel::Unary(function) => unary_floats(function, x, y),
                Sequel::Constant(Binary::Add, term) => pointwise!(y, |x| x + term),
                Sequel::Constant(Binary::Mul, factor) => pointwise!(y, |x| x * factor),
                Sequel::Constant(Binary::Div, divisor) => pointwise!(y, |x| x / divisor),
                _ => unreachable!("the product does the others itself"),
            }
        };
        let functions: Vec<_> = self.sequels.iter().map(function).collect();
        let steps = self.sequels.iter().zip(&functions).map(|(sequel, function)| match *sequel {
            Sequel::Add(input) => Step::Add(typed(inputs[input])),
            Sequel::Multiply(input) => Step::Multiply(typed(inputs[input])),
            Sequel::Clip(bounds) => Step::Apply(Activation::Clamp(bounds)),
            Sequel::Unary(_) | Sequel::Constant(..) => Step::Apply(Activation::Function(function)),
        });
        self.matrix.multiply(exec, rows, &steps.collect::<Vec<_>>(), typed_mut(output))
    }
}
