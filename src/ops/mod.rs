//! The ops, one file for each family. An op's constructor, kernel, gradient and [`OpDef`] stand together.

#![forbid(unsafe_code)]

mod build;
mod composed;
mod definition;
pub mod formula;
pub mod legal;
mod names;
mod operands;

pub mod assign;
pub mod attention;
pub mod attention_back;
pub mod binary;
pub mod conv;
pub mod copy;
pub mod custom;
pub mod deepseek;
pub mod delta_net;
pub mod generate;
pub mod glu;
pub mod im2col;
pub mod index;
pub mod loss;
pub mod matmul;
pub mod norm;
pub mod optimizer;
pub mod pad;
pub mod pool;
pub mod reduce;
pub mod repeat;
pub mod resize;
pub mod rope;
pub mod rwkv;
pub mod slice;
pub mod softmax;
pub mod solve;
pub mod sort;
pub mod ssm;
pub mod unary;
pub mod view;
pub mod window;

pub use crate::kernel::Node;
pub use build::{Placement, node, node_like};
pub use definition::{Backward, OpDef};
pub use names::describe;

pub use crate::kernel::sliding;
use crate::tensor::Op;

/// Everything that the library knows about an op.
#[inline]
pub fn def(op: Op) -> &'static OpDef {
    match op {
        Op::None => &view::NONE,
        Op::Dup => &copy::DUP,
        Op::Add => &binary::ADD,
        Op::AddId => &binary::ADD_ID,
        Op::Acc => &assign::ACC,
        Op::Sub => &binary::SUB,
        Op::Mul => &binary::MUL,
        Op::Div => &binary::DIV,
        Op::Sqr => &unary::SQR,
        Op::Sqrt => &unary::SQRT,
        Op::Log => &unary::LOG,
        Op::Sin => &unary::SIN,
        Op::Cos => &unary::COS,
        Op::Sum => &reduce::SUM,
        Op::SumRows => &reduce::SUM_ROWS,
        Op::Cumsum => &reduce::CUMSUM,
        Op::Mean => &reduce::MEAN,
        Op::Argmax => &reduce::ARGMAX,
        Op::CountEqual => &reduce::COUNT_EQUAL,
        Op::Repeat => &repeat::REPEAT,
        Op::RepeatBack => &repeat::REPEAT_BACK,
        Op::Concat => &repeat::CONCAT,
        Op::SiluBack => &unary::SILU_BACK,
        Op::Norm => &norm::NORM,
        Op::RmsNorm => &norm::RMS_NORM,
        Op::RmsNormBack => &norm::RMS_NORM_BACK,
        Op::GroupNorm => &norm::GROUP_NORM,
        Op::L2Norm => &norm::L2_NORM,
        Op::MulMat => &matmul::MUL_MAT,
        Op::MulMatId => &matmul::MUL_MAT_ID,
        Op::OutProd => &matmul::OUT_PROD,
        Op::Scale => &unary::SCALE,
        Op::Set => &assign::SET,
        Op::Cpy => &copy::CPY,
        Op::Cont => &copy::CONT,
        Op::Reshape => &view::RESHAPE,
        Op::View => &view::VIEW,
        Op::Permute => &view::PERMUTE,
        Op::Transpose => &view::TRANSPOSE,
        Op::GetRows => &index::GET_ROWS,
        Op::GetRowsBack => &index::GET_ROWS_BACK,
        Op::SetRows => &index::SET_ROWS,
        Op::Diag => &generate::DIAG,
        Op::SoftMax => &softmax::SOFT_MAX,
        Op::SoftMaxBack => &softmax::SOFT_MAX_BACK,
        Op::Rope => &rope::ROPE,
        Op::RopeBack => &rope::ROPE_BACK,
        Op::Clamp => &unary::CLAMP,
        Op::ConvTranspose1d => &conv::CONV_TRANSPOSE_1D,
        Op::Im2col => &im2col::IM2COL,
        Op::Im2colBack => &im2col::IM2COL_BACK,
        Op::Im2col3d => &im2col::IM2COL_3D,
        Op::Col2im1d => &im2col::COL2IM_1D,
        Op::Conv2d => &conv::CONV_2D,
        Op::Conv3d => &conv::CONV_3D,
        Op::Conv2dDw => &conv::CONV_2D_DW,
        Op::ConvTranspose2d => &conv::CONV_TRANSPOSE_2D,
        Op::Pool1d => &pool::POOL_1D,
        Op::Pool2d => &pool::POOL_2D,
        Op::Pool2dBack => &pool::POOL_2D_BACK,
        Op::Upscale => &resize::UPSCALE,
        Op::Pad => &pad::PAD,
        Op::PadReflect1d => &pad::PAD_REFLECT_1D,
        Op::Roll => &pad::ROLL,
        Op::Arange => &generate::ARANGE,
        Op::TimestepEmbedding => &generate::TIMESTEP_EMBEDDING,
        Op::Argsort => &sort::ARGSORT,
        Op::TopK => &sort::TOP_K,
        Op::LeakyRelu => &unary::LEAKY_RELU,
        Op::Tri => &generate::TRI,
        Op::Fill => &generate::FILL,
        Op::FlashAttnExt => &attention::FLASH_ATTN_EXT,
        Op::FlashAttnBack => &attention_back::FLASH_ATTN_BACK,
        Op::SsmConv => &ssm::SSM_CONV,
        Op::SsmScan => &ssm::SSM_SCAN,
        Op::WinPart => &window::WIN_PART,
        Op::WinUnpart => &window::WIN_UNPART,
        Op::GetRelPos => &window::GET_REL_POS,
        Op::AddRelPos => &window::ADD_REL_POS,
        Op::RwkvWkv6 => &rwkv::RWKV_WKV6,
        Op::GatedLinearAttn => &rwkv::GATED_LINEAR_ATTN,
        Op::RwkvWkv7 => &rwkv::RWKV_WKV7,
        Op::SolveTri => &solve::SOLVE_TRI,
        Op::GatedDeltaNet => &delta_net::GATED_DELTA_NET,
        Op::LightningIndexer => &deepseek::LIGHTNING_INDEXER,
        Op::Dsv4HcComb => &deepseek::DSV4_HC_COMB,
        Op::Dsv4HcPre => &deepseek::DSV4_HC_PRE,
        Op::Dsv4HcPost => &deepseek::DSV4_HC_POST,
        Op::TopKMask => &sort::TOP_K_MASK,
        Op::Unary => &unary::UNARY,
        Op::MapCustom1 => &custom::MAP_CUSTOM1,
        Op::MapCustom2 => &custom::MAP_CUSTOM2,
        Op::MapCustom3 => &custom::MAP_CUSTOM3,
        Op::Custom => &custom::CUSTOM,
        Op::CrossEntropyLoss => &loss::CROSS_ENTROPY_LOSS,
        Op::CrossEntropyLossBack => &loss::CROSS_ENTROPY_LOSS_BACK,
        Op::OptStepAdamw => &optimizer::OPT_STEP_ADAMW,
        Op::OptStepSgd => &optimizer::OPT_STEP_SGD,
        Op::Glu => &glu::GLU,
        Op::Sleep => &custom::SLEEP,
        Op::SigmoidBack => &unary::SIGMOID_BACK,
    }
}
