//! Functions of each element, and matrix products.

use super::node::{Origin, blame};
use super::shape::{TRANSPOSE, broadcast, joint_shape};
use super::{Operand, Tensor};
use crate::error::Result;
use crate::layers::{self, Binary, Unary, floats, repeated, shaped};
use crate::ops::Placement::New;
use crate::ops::matmul::{mul_mat, out_prod};
use crate::ops::{legal, unary, view};
use crate::tensor::{Context, TensorRef};

/// For the operations that would give integers in NumPy. F32 would round them silently.
pub(super) fn refuse_integers(operation: &str, tensors: &[&Tensor]) -> Result<()> {
    if tensors.iter().all(|tensor| tensor.is_integer()) {
        let error = error!(Unsupported: "ggml has no integer arithmetic; convert to f32 with astype first");
        return Err(blame(operation, tensors, error));
    }
    Ok(())
}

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
    /// The natural logarithm.
    log => Log,
    /// The sine.
    sin => Sin,
    /// The cosine.
    cos => Cos,
    /// The hyperbolic tangent.
    tanh => Tanh,
    /// The nearest whole number that is not above `x`.
    floor => Floor,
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

        /// # Comparisons
        ///
        /// These broadcast, as `+`, `-`, `*` and `/` do. A comparison gives F32 ones and zeros. It takes integers as
        /// F32, which is exact up to 2^24.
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
}

/// # Other arithmetic
impl Tensor {
    pub(crate) fn unary(&self, function: Unary) -> Result<Self> {
        use Unary::*;
        if matches!(function, Neg | Abs | Sign | Square | Floor | Relu) {
            refuse_integers(unary_name(function), &[self])?;
        }
        self.map(unary_name(function), self.shape(), move |ctx, a| layers::unary(ctx, function, a))
    }

    pub(crate) fn binary(&self, function: Binary, other: &Self) -> Result<Self> {
        use Binary::*;
        let (name, operands) = (binary_name(function), [self, other]);
        if matches!(function, Add | Sub | Mul | Maximum | Minimum) {
            refuse_integers(name, &operands)?;
        }
        let shape = broadcast(name, &operands)?;
        Self::derive(name, &operands, &shape, move |ctx, both| layers::binary(ctx, function, both[0], both[1]))
    }

    /// Each element to a power.
    pub fn pow(&self, exponent: f32) -> Result<Self> {
        refuse_integers("power", &[self])?;
        self.map("power", self.shape(), move |ctx, a| layers::power(ctx, a, exponent))
    }

    /// Each element brought within the bounds, which may be infinite.
    pub fn clip(&self, min: f32, max: f32) -> Result<Self> {
        refuse_integers("clip", &[self])?;
        ensure!(min <= max, "{self:?} cannot be clipped to the range from {min} to {max}");
        self.map("clip", self.shape(), move |ctx, a| unary::clamp(ctx, floats(ctx, a)?, min, max, New))
    }

    /// NumPy's `where`, with this tensor as the condition: `chosen` where it is not zero, and elsewhere `otherwise`.
    #[doc(alias = "where")]
    pub fn select(&self, chosen: impl Operand, otherwise: impl Operand) -> Result<Self> {
        let operands = [self, &chosen.into_tensor()?, &otherwise.into_tensor()?];
        let shape = broadcast("where", &operands)?;
        Self::derive("where", &operands, &shape, |ctx, all| layers::select(ctx, all[0], all[1], all[2]))
    }

    /// NumPy's `@`: the last two axes are matrices, and the others broadcast.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let mismatch = |cause: &str| blame("matmul", &[self, other], error!("{cause}"));
        refuse_integers("matmul", &[self, other])?;
        let Some((&inner, outer)) = self.shape().split_last().filter(|_| other.axes() > 0) else {
            return Err(mismatch("a scalar is no matrix"));
        };
        if inner != other.shape()[other.axes().saturating_sub(2)] {
            return Err(mismatch("the first must have as many columns as the second has rows"));
        }
        if other.axes() == 1 {
            return self.linear_with(&other.with_shape(&[1, inner])?, None)?.with_shape(outer);
        }
        let columns = other.len(-1)?;
        if let Some(weight) = other.transposed_matrix() {
            return self.linear_with(&weight, None);
        }
        let (own_batch, rows) = outer.split_at(outer.len().saturating_sub(1));
        let batch = joint_shape(own_batch, &other.shape()[..other.axes() - 2]);
        let batch = batch.ok_or_else(|| mismatch("the axes before the matrices do not broadcast"))?;
        let shape = [&batch, rows, &[columns]].concat();
        Self::derive("matmul", &[self, other], &shape, |ctx, both| product(ctx, both[0], both[1]))
    }

    /// The matrix that this one is the transpose of. It may be quantized, which this one cannot be.
    fn transposed_matrix(&self) -> Option<Self> {
        match &*self.origin() {
            Origin::Recipe(recipe) if recipe.operation == TRANSPOSE && self.axes() == 2 => {
                Some(recipe.sources[0].clone())
            }
            _ => None,
        }
    }
}

fn product(ctx: &Context, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    let (a, [inner, rows, a2, a3], [_, _, b2, b3]) = (floats(ctx, a)?, a.shape(), b.shape());
    if [b2, b3] == [1, 1] && b.layout().has_contiguous_rows() && legal::is_real(b.dtype()) {
        // This op reads a weight of `[inputs, outputs]` as it is stored, without a transposed copy.
        return out_prod(ctx, b, view::transpose(ctx, shaped(ctx, a, [inner, a.layout().rows(), 1, 1])?)?);
    }
    let joint = |own, other| if own == 1 { other } else { own };
    let a = repeated(ctx, a, [inner, rows, joint(a2, b2), joint(a3, b3)])?;
    let in_rows = |each| legal::layout(ctx, each, |layout| layout.has_contiguous_rows());
    mul_mat(ctx, in_rows(view::transpose(ctx, floats(ctx, b)?)?)?, in_rows(a)?)
}
