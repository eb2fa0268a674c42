//! The rules of the functions of each element.
//!
//! The chain rule multiplies by `mul_or_zero`. So an element that the loss does not use has no slope, even where the
//! function's own is infinite, as that of a square root is at 0.

use std::f32::consts::FRAC_2_SQRT_PI;
use std::ops::Neg as _;

use super::Step;
use crate::error::Result;
use crate::layers::{Binary, Unary};
use crate::lazy::op::Op;
use crate::lazy::{DType, Tensor};

/// The derivative of `y = function(x)`. It uses the result where it can, since the source then need not be stored.
fn derivative(function: Unary, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    use Unary::*;
    match function {
        Neg => Tensor::full(&[], -1.0),
        Abs => x.sign(),
        Square => x * 2.0,
        Sqrt => 0.5 / y,
        Exp => Ok(y.clone()),
        Expm1 => y + 1.0,
        Log => 1.0 / x,
        Log1p => 1.0 / (x + 1.0)?,
        Sin => x.cos(),
        Cos => x.sin()?.neg(),
        Tan => 1.0 + y.square()?,
        Asin => 1.0 / (1.0 - x.square()?)?.sqrt()?,
        Acos => -1.0 / (1.0 - x.square()?)?.sqrt()?,
        Atan => 1.0 / (1.0 + x.square()?)?,
        Sinh => x.cosh(),
        Cosh => x.sinh(),
        Tanh => 1.0 - y.square()?,
        Asinh => 1.0 / (x.square()? + 1.0)?.sqrt()?,
        Acosh => 1.0 / (x.square()? - 1.0)?.sqrt()?,
        Atanh => 1.0 / (1.0 - x.square()?)?,
        Erf => (-x.square()?)?.exp()? * FRAC_2_SQRT_PI,
        Sigmoid => y * (1.0 - y),
        Softplus => x.sigmoid(),
        Relu => y.greater(0.0),
        Silu | Gelu | GeluTanh => x.map(Op::Slope(function), DType::F32),
        Sign | Floor | Ceil | Round | Trunc | IsNan | IsInf | Invert => Tensor::zeros(&[]),
    }
}

impl Step<'_> {
    /// Gives a source the gradient of the result, times this derivative.
    pub(super) fn chain(&mut self, source: usize, derivative: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        let slope = self.slope;
        self.give(source, || slope.mul_or_zero(derivative()))
    }

    pub(super) fn unary(&mut self, function: Unary) -> Result<()> {
        let (x, y) = (&self.sources[0], self.result);
        self.chain(0, || derivative(function, x, y))
    }

    pub(super) fn binary(&mut self, function: Binary) -> Result<()> {
        let Self { sources: [a, b], result: y, slope, .. } = *self else { unreachable!("it has two sources") };
        // Equal elements share the slope, as in PyTorch.
        let wins = |own: &Tensor, other: &Tensor| own.equal(other)?.select(0.5, own.equal(y));
        match function {
            Binary::Add => (0..2).try_for_each(|source| self.give(source, || Ok(slope.clone()))),
            Binary::Sub => self.give(0, || Ok(slope.clone())).and_then(|()| self.give(1, || -slope)),
            Binary::Mul | Binary::MulOrZero => {
                self.chain(0, || Ok(b.clone())).and_then(|()| self.chain(1, || Ok(a.clone())))
            }
            Binary::Div => self.chain(0, || 1.0 / b).and_then(|()| self.chain(1, || (y / b)?.neg())),
            Binary::Maximum | Binary::Minimum => {
                self.chain(0, || wins(a, b)).and_then(|()| self.chain(1, || wins(b, a)))
            }
            Binary::Pow => {
                self.chain(0, || b.mul_or_zero(a.pow(b - 1.0)))?;
                self.chain(1, || a.equal(0.0)?.select(0.0, y * a.log()))
            }
            Binary::Remainder | Binary::Fmod => {
                self.give(0, || Ok(slope.clone()))?;
                self.chain(1, || if function == Binary::Fmod { a.trunc_div(b) } else { a.floor_div(b) }?.neg())
            }
            Binary::Atan2 => {
                let square = (a.astype(DType::F32)?.square()? + b.astype(DType::F32)?.square()?)?;
                self.chain(0, || b.mul_or_zero(1.0 / &square))
                    .and_then(|()| self.chain(1, || a.mul_or_zero(-1.0 / &square)))
            }
            _ => (0..2).try_for_each(|source| self.chain(source, || Tensor::zeros(&[]))),
        }
    }
}
