//! The numbers of the ops. They are ABI: plugins and RPC peers read them.

use crate::raw::Raw;

/// What a tensor is computed by.
///
/// C: enum ggml_op in ggml.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    None,
    Dup,
    Add,
    AddId,
    Acc,
    Sub,
    Mul,
    Div,
    Sqr,
    Sqrt,
    Log,
    Sin,
    Cos,
    Sum,
    SumRows,
    Cumsum,
    Mean,
    Argmax,
    CountEqual,
    Repeat,
    RepeatBack,
    Concat,
    SiluBack,
    Norm,
    RmsNorm,
    RmsNormBack,
    GroupNorm,
    L2Norm,
    MulMat,
    MulMatId,
    OutProd,
    Scale,
    Set,
    Cpy,
    Cont,
    Reshape,
    View,
    Permute,
    Transpose,
    GetRows,
    GetRowsBack,
    SetRows,
    Diag,
    SoftMax,
    SoftMaxBack,
    Rope,
    RopeBack,
    Clamp,
    ConvTranspose1d,
    Im2col,
    Im2colBack,
    Im2col3d,
    Col2im1d,
    Conv2d,
    Conv3d,
    Conv2dDw,
    ConvTranspose2d,
    Pool1d,
    Pool2d,
    Pool2dBack,
    Upscale,
    Pad,
    PadReflect1d,
    Roll,
    Arange,
    TimestepEmbedding,
    Argsort,
    TopK,
    LeakyRelu,
    Tri,
    Fill,
    FlashAttnExt,
    FlashAttnBack,
    SsmConv,
    SsmScan,
    WinPart,
    WinUnpart,
    GetRelPos,
    AddRelPos,
    RwkvWkv6,
    GatedLinearAttn,
    RwkvWkv7,
    SolveTri,
    GatedDeltaNet,
    LightningIndexer,
    Dsv4HcComb,
    Dsv4HcPre,
    Dsv4HcPost,
    TopKMask,
    Unary,
    MapCustom1,
    MapCustom2,
    MapCustom3,
    Custom,
    CrossEntropyLoss,
    CrossEntropyLossBack,
    OptStepAdamw,
    OptStepSgd,
    Glu,
    Sleep,
    SigmoidBack,
}
#[rustfmt::skip]
c_enum!(Op, "op", [
    None, Dup, Add, AddId, Acc, Sub, Mul, Div, Sqr, Sqrt, Log, Sin, Cos, Sum, SumRows, Cumsum, Mean, Argmax,
    CountEqual, Repeat, RepeatBack, Concat, SiluBack, Norm, RmsNorm, RmsNormBack, GroupNorm, L2Norm, MulMat, MulMatId,
    OutProd, Scale, Set, Cpy, Cont, Reshape, View, Permute, Transpose, GetRows, GetRowsBack, SetRows, Diag, SoftMax,
    SoftMaxBack, Rope, RopeBack, Clamp, ConvTranspose1d, Im2col, Im2colBack, Im2col3d, Col2im1d, Conv2d, Conv3d,
    Conv2dDw, ConvTranspose2d, Pool1d, Pool2d, Pool2dBack, Upscale, Pad, PadReflect1d, Roll, Arange,
    TimestepEmbedding, Argsort, TopK, LeakyRelu, Tri, Fill, FlashAttnExt, FlashAttnBack, SsmConv, SsmScan, WinPart,
    WinUnpart, GetRelPos, AddRelPos, RwkvWkv6, GatedLinearAttn, RwkvWkv7, SolveTri, GatedDeltaNet, LightningIndexer,
    Dsv4HcComb, Dsv4HcPre, Dsv4HcPost, TopKMask, Unary, MapCustom1, MapCustom2, MapCustom3, Custom, CrossEntropyLoss,
    CrossEntropyLossBack, OptStepAdamw, OptStepSgd, Glu, Sleep, SigmoidBack,
]);

/// C: enum ggml_op
pub type RawOp = Raw<Op>;

/// The function that a `GGML_OP_UNARY` node applies.
///
/// C: enum ggml_unary_op in ggml.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Abs,
    Sgn,
    Neg,
    Step,
    Tanh,
    Elu,
    Relu,
    Sigmoid,
    Gelu,
    GeluQuick,
    Silu,
    Hardswish,
    Hardsigmoid,
    Exp,
    Expm1,
    Softplus,
    GeluErf,
    Xielu,
    Floor,
    Ceil,
    Round,
    Trunc,
}
#[rustfmt::skip]
c_enum!(UnaryOp, "unary op", [
    Abs, Sgn, Neg, Step, Tanh, Elu, Relu, Sigmoid, Gelu, GeluQuick, Silu, Hardswish, Hardsigmoid, Exp, Expm1,
    Softplus, GeluErf, Xielu, Floor, Ceil, Round, Trunc,
]);

/// C: enum ggml_unary_op
pub type RawUnaryOp = Raw<UnaryOp>;

/// The gate that a `GGML_OP_GLU` node applies.
///
/// C: enum ggml_glu_op in ggml.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GluOp {
    Reglu,
    Geglu,
    Swiglu,
    SwigluOai,
    GegluErf,
    GegluQuick,
    SwigluClamp,
}
#[rustfmt::skip]
c_enum!(GluOp, "GLU op", [
    Reglu, Geglu, Swiglu, SwigluOai, GegluErf, GegluQuick, SwigluClamp,
]);

/// C: enum ggml_glu_op
pub type RawGluOp = Raw<GluOp>;

impl Op {
    /// Whether a node only names memory, so that there is nothing to compute.
    pub fn is_empty(self) -> bool {
        matches!(self, Self::None | Self::Reshape | Self::View | Self::Permute | Self::Transpose)
    }

    /// Whether the op's parameters hold a function pointer.
    pub fn calls_client(self) -> bool {
        matches!(self, Self::MapCustom1 | Self::MapCustom2 | Self::MapCustom3 | Self::Custom)
    }
}
