//! The names of the functions that layers and lazy tensors apply.

use crate::raw::Raw;

/// A function of one number.
///
/// C: enum ggml_rs_unary in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Abs,
    Sign,
    Square,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Floor,
    Sigmoid,
    Softplus,
    Relu,
    Silu,
    /// The exact form, with the error function.
    Gelu,
    GeluTanh,
    Ceil,
    /// Ties go to the even neighbour.
    Round,
    Trunc,
    Erf,
    Expm1,
    Log1p,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    IsNan,
    IsInf,
    /// Of a boolean, or of each bit of an integer.
    Invert,
}
#[rustfmt::skip]
c_enum!(Unary, "unary function", [
    Neg, Abs, Sign, Square, Sqrt, Exp, Log, Sin, Cos, Tanh, Floor, Sigmoid, Softplus, Relu, Silu, Gelu, GeluTanh, Ceil,
    Round, Trunc, Erf, Expm1, Log1p, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, IsNan, IsInf, Invert,
]);

/// C: enum ggml_rs_unary
pub type RawUnary = Raw<Unary>;

/// A function of two numbers. NaN is treated as NumPy treats it. Only arrays have those from `POW` on.
///
/// C: enum ggml_rs_binary in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    Minimum,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Pow,
    /// Python's `//`.
    FloorDiv,
    /// Python's `%`, with the sign of the divisor.
    Remainder,
    /// C's division of integers.
    TruncDiv,
    /// C's `%`, with the sign of the dividend.
    Fmod,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Atan2,
    /// A product that is zero wherever a factor is, even beside an infinity or NaN.
    MulOrZero,
}
#[rustfmt::skip]
c_enum!(Binary, "binary function", [
    Add, Sub, Mul, Div, Maximum, Minimum, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, Pow, FloorDiv,
    Remainder, TruncDiv, Fmod, And, Or, Xor, ShiftLeft, ShiftRight, Atan2, MulOrZero,
]);

/// C: enum ggml_rs_binary
pub type RawBinary = Raw<Binary>;

impl Binary {
    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual | Self::Greater | Self::GreaterEqual)
    }
}

/// What is kept of many numbers.
///
/// C: enum ggml_rs_reduction in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    /// The mean of the squared deviations.
    Var,
    Max,
    Min,
    /// The I32 position of the first of the largest. NaN is passed over.
    Argmax,
    Argmin,
    /// Only arrays have it.
    Prod,
}
c_enum!(Reduction, "reduction", [Sum, Mean, Var, Max, Min, Argmax, Argmin, Prod]);

/// C: enum ggml_rs_reduction
pub type RawReduction = Raw<Reduction>;
