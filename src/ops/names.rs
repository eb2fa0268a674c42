//! The names of the ops that share one op number.

use std::ffi::CStr;

use crate::error::Result;
use crate::kernel::{OwnKernel, own_kernel};
use crate::tensor::{GluOp, Op, RawGluOp, RawUnaryOp, TensorRef, UnaryOp};

/// What a node computes: its unary or GLU kind or its own kernel if it has one, else its op.
pub fn describe(node: TensorRef) -> &'static CStr {
    let kind = match node.op() {
        Op::Unary => UnaryOp::of(node).map(UnaryOp::name).ok(),
        Op::Glu => GluOp::of(node).map(GluOp::name).ok(),
        _ => own_kernel(&node).map(OwnKernel::name),
    };
    kind.unwrap_or(super::def(node.op()).name)
}

impl UnaryOp {
    pub fn of(node: TensorRef) -> Result<Self> {
        ensure!(node.op() == Op::Unary, "{node} is not the result of a unary op");
        RawUnaryOp::new(node.param(0)).get()
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Abs => c"ABS",
            Self::Sgn => c"SGN",
            Self::Neg => c"NEG",
            Self::Step => c"STEP",
            Self::Tanh => c"TANH",
            Self::Elu => c"ELU",
            Self::Relu => c"RELU",
            Self::Sigmoid => c"SIGMOID",
            Self::Gelu => c"GELU",
            Self::GeluQuick => c"GELU_QUICK",
            Self::Silu => c"SILU",
            Self::Hardswish => c"HARDSWISH",
            Self::Hardsigmoid => c"HARDSIGMOID",
            Self::Exp => c"EXP",
            Self::Expm1 => c"EXPM1",
            Self::Softplus => c"SOFTPLUS",
            Self::GeluErf => c"GELU_ERF",
            Self::Xielu => c"XIELU",
            Self::Floor => c"FLOOR",
            Self::Ceil => c"CEIL",
            Self::Round => c"ROUND",
            Self::Trunc => c"TRUNC",
        }
    }
}

impl GluOp {
    pub fn of(node: TensorRef) -> Result<Self> {
        ensure!(node.op() == Op::Glu, "{node} is not the result of a GLU op");
        RawGluOp::new(node.param(0)).get()
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Reglu => c"REGLU",
            Self::Geglu => c"GEGLU",
            Self::Swiglu => c"SWIGLU",
            Self::SwigluOai => c"SWIGLU_OAI",
            Self::GegluErf => c"GEGLU_ERF",
            Self::GegluQuick => c"GEGLU_QUICK",
            Self::SwigluClamp => c"SWIGLU_CLAMP",
        }
    }
}
