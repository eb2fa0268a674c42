//! Functions of each element.

use super::node::blame;
use super::op::Op;
use super::shape::broadcast;
use super::{DType, Operand, Tensor};
use crate::array::Scalar;
use crate::error::Result;
use crate::layers::{Binary, Unary};

macro_rules! unary_methods {
    ($($(#[$doc:meta])* $name:ident => $function:ident,)+) => {
        fn unary_name(function: Unary) -> &'static str {
            match function {
                $(Unary::$function => stringify!($name),)+
                Unary::Neg => "negation",
            }
        }

        /// # Functions of each element
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self) -> Result<Self> {
                self.unary(Unary::$function)
            }
        )+}
    };
}
unary_methods! {
    /// The magnitude.
    abs => Abs,
    /// -1, 0 or 1.
    sign => Sign,
    /// `x * x`
    square => Square,
    /// The square root.
    sqrt => Sqrt,
    /// `e` to the power of `x`.
    exp => Exp,
    /// `exp(x) - 1`, which is exact near 0.
    expm1 => Expm1,
    /// The natural logarithm.
    log => Log,
    /// `log(1 + x)`, which is exact near 0.
    log1p => Log1p,
    /// The sine.
    sin => Sin,
    /// The cosine.
    cos => Cos,
    /// The tangent.
    tan => Tan,
    /// The inverse of the sine.
    asin => Asin,
    /// The inverse of the cosine.
    acos => Acos,
    /// The inverse of the tangent.
    atan => Atan,
    /// The hyperbolic sine.
    sinh => Sinh,
    /// The hyperbolic cosine.
    cosh => Cosh,
    /// The hyperbolic tangent.
    tanh => Tanh,
    /// The inverse of the hyperbolic sine.
    asinh => Asinh,
    /// The inverse of the hyperbolic cosine.
    acosh => Acosh,
    /// The inverse of the hyperbolic tangent.
    atanh => Atanh,
    /// The error function.
    erf => Erf,
    /// The nearest whole number that is not above `x`.
    floor => Floor,
    /// The nearest whole number that is not below `x`.
    ceil => Ceil,
    /// The nearest whole number, and of two the even one.
    round => Round,
    /// The whole part.
    trunc => Trunc,
    /// Whether it is NaN.
    is_nan => IsNan,
    /// Whether it is an infinity.
    is_inf => IsInf,
    /// NumPy's `~`: the opposite of a boolean, or of each bit of an integer.
    invert => Invert,
    /// `1 / (1 + exp(-x))`
    sigmoid => Sigmoid,
    /// `log(1 + exp(x))`
    softplus => Softplus,
    /// `maximum(x, 0)`
    relu => Relu,
    /// `x * sigmoid(x)`
    silu => Silu,
    /// The exact GELU, which is PyTorch's default.
    gelu => Gelu,
    /// GELU approximated by `tanh`, as GPT-2 has it.
    gelu_tanh => GeluTanh,
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $name:ident => $function:ident,)+) => {
        fn binary_name(function: Binary) -> &'static str {
            match function {
                $(Binary::$function => stringify!($name),)+
                Binary::Add => "sum",
                Binary::Sub => "difference",
                Binary::Mul => "product",
                Binary::Div => "quotient",
            }
        }

        /// # Functions of two elements
        ///
        /// These broadcast, as `+`, `-`, `*` and `/` do. A comparison gives booleans. Integers of two types give the type that
        /// holds both, and `/` always gives F32.
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, other: impl Operand) -> Result<Self> {
                self.binary(Binary::$function, &other.into_tensor()?)
            }
        )+}
    };
}
binary_methods! {
    /// The larger of each pair.
    maximum => Maximum,
    /// The smaller of each pair.
    minimum => Minimum,
    /// `==`
    equal => Equal,
    /// `!=`
    not_equal => NotEqual,
    /// `<`
    less => Less,
    /// `<=`
    less_equal => LessEqual,
    /// `>`
    greater => Greater,
    /// `>=`
    greater_equal => GreaterEqual,
    /// Each element to a power. An integer to a negative power gives the whole part.
    pow => Pow,
    /// Python's `//`. An integer divided by zero gives zero, as in the next three.
    floor_div => FloorDiv,
    /// Python's `%`, which has the sign of `other`.
    remainder => Remainder,
    /// The quotient, cut towards zero.
    trunc_div => TruncDiv,
    /// Rust's `%`, which has the sign of this tensor.
    fmod => Fmod,
    /// `&` of booleans or integers.
    and => And,
    /// `|` of booleans or integers.
    or => Or,
    /// `^` of booleans or integers.
    xor => Xor,
    /// `<<`
    shift_left => ShiftLeft,
    /// `>>`
    shift_right => ShiftRight,
    /// The angle of the point whose `y` is this tensor and whose `x` is `other`.
    atan2 => Atan2,
    /// A product that is zero wherever a factor is, even beside an infinity or NaN.
    mul_or_zero => MulOrZero,
}

/// Arithmetic goes through `i64`, which lacks half of these.
pub(super) fn refuse_u64(operation: &str, tensors: &[&Tensor]) -> Result<()> {
    if tensors.iter().any(|tensor| tensor.dtype() == DType::U64) {
        return Err(blame(operation, tensors, error!(Unsupported: "u64 is only stored; convert it to i64 first")));
    }
    Ok(())
}

/// # Other arithmetic
impl Tensor {
    pub(crate) fn unary(&self, function: Unary) -> Result<Self> {
        use Unary::*;
        let (name, own) = (unary_name(function), self.dtype());
        refuse_u64(name, &[self])?;
        let dtype = match function {
            IsNan | IsInf => DType::BOOL,
            Invert if own.is_real() => return Err(blame(name, &[self], error!("it takes booleans or integers"))),
            Invert => own,
            Neg | Abs | Sign | Square | Relu | Floor | Ceil | Round | Trunc if own.is_integer() => own,
            _ => DType::F32,
        };
        self.map(Op::Unary(function), dtype)
    }

    pub(crate) fn binary(&self, function: Binary, other: &Self) -> Result<Self> {
        use Binary::*;
        let (name, operands, joined) = (binary_name(function), [self, other], self.dtype().joined(other.dtype()));
        refuse_u64(name, &operands)?;
        let shape = broadcast(name, &operands)?;
        let dtype = match function {
            _ if function.compares() => DType::BOOL,
            And | Or | Xor | ShiftLeft | ShiftRight if joined.is_real() => {
                return Err(blame(name, &operands, error!("it takes booleans or integers")));
            }
            Div | Atan2 => DType::F32,
            _ if joined.is_real() => DType::F32,
            And | Or | Xor | Mul | Maximum | Minimum => joined,
            // NumPy would take `+` for `|`, and so count no further than 1.
            _ if joined == DType::BOOL => DType::I64,
            _ => joined,
        };
        if function == Pow
            && dtype == DType::F32
            && shape == self.shape()
            && let Some(power) = other.known_number().and_then(|exponent| self.simple_power(exponent))
        {
            return power;
        }
        Self::derive(Op::Binary(function), &operands, dtype, shape)
    }

    /// The value of a scalar that was made from a number, and not computed. So it does not matter what has been looked at.
    fn known_number(&self) -> Option<f32> {
        let bytes = self.0.value.get().filter(|_| self.0.is_literal && self.axes() == 0)?.bytes()?;
        Some(match Scalar::read(self.dtype(), bytes) {
            Scalar::Float(value) => value,
            Scalar::Integer(value) => value as f32,
        })
    }

    /// The usual powers are many times as fast as the general one.
    fn simple_power(&self, exponent: f32) -> Option<Result<Self>> {
        let x = self.astype(DType::F32).ok()?;
        Some(match exponent {
            1.0 => Ok(x),
            2.0 => x.square(),
            3.0 => x.square() * &x,
            0.5 => x.sqrt(),
            -0.5 => x.sqrt().and_then(|root| 1.0 / root),
            -1.0 => 1.0 / x,
            _ => return None,
        })
    }

    /// Each element brought within the bounds, which may be infinite. It gives F32.
    pub fn clip(&self, min: f32, max: f32) -> Result<Self> {
        ensure!(min <= max, "{self:?} cannot be clipped to the range from {min} to {max}");
        self.map(Op::Clip([min, max]), DType::F32)
    }

    /// NumPy's `where`, with this tensor as the condition: `chosen` where it is not zero, and elsewhere `otherwise`.
    #[doc(alias = "where")]
    pub fn select(&self, chosen: impl Operand, otherwise: impl Operand) -> Result<Self> {
        let (chosen, otherwise) = (chosen.into_tensor()?, otherwise.into_tensor()?);
        let shape = broadcast("where", &[self, &chosen, &otherwise])?;
        let dtype =
            Some(chosen.dtype().joined(otherwise.dtype())).filter(|&dtype| dtype != DType::F64).unwrap_or(DType::F32);
        Self::derive(Op::Select, &[&self.astype(DType::BOOL)?, &chosen, &otherwise], dtype, shape)
    }
}
