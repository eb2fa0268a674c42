//! `+`, `-`, `*` and `/`. They give a `Result`, which may itself be an operand beside a tensor.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::sealed::Sealed;
use super::{Number, Tensor};
use crate::error::Result;
use crate::layers::{Binary, Unary};

/// What can stand beside a tensor in arithmetic: a tensor, a reference to one, the `Result` of one, or a number.
pub trait Operand: Sealed {
    #[doc(hidden)]
    fn into_tensor(self) -> Result<Tensor>;
}

impl Sealed for Tensor {}
impl Operand for Tensor {
    fn into_tensor(self) -> Result<Tensor> {
        Ok(self)
    }
}

impl Sealed for &Tensor {}
impl Operand for &Tensor {
    fn into_tensor(self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl Sealed for Result<Tensor> {}
impl Operand for Result<Tensor> {
    fn into_tensor(self) -> Result<Tensor> {
        self
    }
}

impl<T: Number> Operand for T {
    fn into_tensor(self) -> Result<Tensor> {
        Tensor::full(&[], self)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),+) => {$(
        operators!(@ $operator::$method, [Right: Operand] Tensor, Right);
        operators!(@ $operator::$method, [Right: Operand] &Tensor, Right);
        operators!(@ $operator::$method, [] Result<Tensor>, Tensor);
        operators!(@ $operator::$method, [] Result<Tensor>, &Tensor);
        operators!(@ $operator::$method, [] f32, Tensor);
        operators!(@ $operator::$method, [] f32, &Tensor);
    )+};
    (@ $operator:ident::$method:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $operator<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, right: $right) -> Result<Tensor> {
                self.into_tensor()?.binary(Binary::$operator, &right.into_tensor()?)
            }
        }
    };
}
operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        self.unary(Unary::Neg)
    }
}

impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -&self
    }
}
