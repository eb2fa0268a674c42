//! The number by which old model files name the type of most of their tensors.

use super::Type;
use crate::error::Result;
use crate::raw::Raw;

/// The type of a model's weights, one-dimensional tensors aside.
///
/// C: enum ggml_ftype in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
pub enum FileType {
    UNKNOWN = -1,
    ALL_F32 = 0,
    MOSTLY_F16 = 1,
    MOSTLY_Q4_0 = 2,
    MOSTLY_Q4_1 = 3,
    MOSTLY_Q4_1_SOME_F16 = 4,
    MOSTLY_Q8_0 = 7,
    MOSTLY_Q5_0 = 8,
    MOSTLY_Q5_1 = 9,
    MOSTLY_Q2_K = 10,
    MOSTLY_Q3_K = 11,
    MOSTLY_Q4_K = 12,
    MOSTLY_Q5_K = 13,
    MOSTLY_Q6_K = 14,
    MOSTLY_IQ2_XXS = 15,
    MOSTLY_IQ2_XS = 16,
    MOSTLY_IQ3_XXS = 17,
    MOSTLY_IQ1_S = 18,
    MOSTLY_IQ4_NL = 19,
    MOSTLY_IQ3_S = 20,
    MOSTLY_IQ2_S = 21,
    MOSTLY_IQ4_XS = 22,
    MOSTLY_IQ1_M = 23,
    MOSTLY_BF16 = 24,
    MOSTLY_MXFP4 = 25,
    MOSTLY_NVFP4 = 26,
    MOSTLY_Q1_0 = 27,
    MOSTLY_Q2_0 = 28,
    MOSTLY_F8_E4M3 = 29,
}
#[rustfmt::skip]
c_enum!(FileType, "file type", [
    UNKNOWN, ALL_F32, MOSTLY_F16, MOSTLY_Q4_0, MOSTLY_Q4_1, MOSTLY_Q4_1_SOME_F16, MOSTLY_Q8_0, MOSTLY_Q5_0,
    MOSTLY_Q5_1, MOSTLY_Q2_K, MOSTLY_Q3_K, MOSTLY_Q4_K, MOSTLY_Q5_K, MOSTLY_Q6_K, MOSTLY_IQ2_XXS, MOSTLY_IQ2_XS,
    MOSTLY_IQ3_XXS, MOSTLY_IQ1_S, MOSTLY_IQ4_NL, MOSTLY_IQ3_S, MOSTLY_IQ2_S, MOSTLY_IQ4_XS, MOSTLY_IQ1_M, MOSTLY_BF16,
    MOSTLY_MXFP4, MOSTLY_NVFP4, MOSTLY_Q1_0, MOSTLY_Q2_0, MOSTLY_F8_E4M3,
]);

/// C: enum ggml_ftype
pub type RawFileType = Raw<FileType>;

impl FileType {
    pub fn weight_type(self) -> Result<Type> {
        Ok(match self {
            Self::UNKNOWN | Self::MOSTLY_Q4_1_SOME_F16 => bail!("file type {self:?} names no single tensor type"),
            Self::ALL_F32 => Type::F32,
            Self::MOSTLY_F16 => Type::F16,
            Self::MOSTLY_Q4_0 => Type::Q4_0,
            Self::MOSTLY_Q4_1 => Type::Q4_1,
            Self::MOSTLY_Q8_0 => Type::Q8_0,
            Self::MOSTLY_Q5_0 => Type::Q5_0,
            Self::MOSTLY_Q5_1 => Type::Q5_1,
            Self::MOSTLY_Q2_K => Type::Q2_K,
            Self::MOSTLY_Q3_K => Type::Q3_K,
            Self::MOSTLY_Q4_K => Type::Q4_K,
            Self::MOSTLY_Q5_K => Type::Q5_K,
            Self::MOSTLY_Q6_K => Type::Q6_K,
            Self::MOSTLY_IQ2_XXS => Type::IQ2_XXS,
            Self::MOSTLY_IQ2_XS => Type::IQ2_XS,
            Self::MOSTLY_IQ3_XXS => Type::IQ3_XXS,
            Self::MOSTLY_IQ1_S => Type::IQ1_S,
            Self::MOSTLY_IQ4_NL => Type::IQ4_NL,
            Self::MOSTLY_IQ3_S => Type::IQ3_S,
            Self::MOSTLY_IQ2_S => Type::IQ2_S,
            Self::MOSTLY_IQ4_XS => Type::IQ4_XS,
            Self::MOSTLY_IQ1_M => Type::IQ1_M,
            Self::MOSTLY_BF16 => Type::BF16,
            Self::MOSTLY_MXFP4 => Type::MXFP4,
            Self::MOSTLY_NVFP4 => Type::NVFP4,
            Self::MOSTLY_Q1_0 => Type::Q1_0,
            Self::MOSTLY_Q2_0 => Type::Q2_0,
            Self::MOSTLY_F8_E4M3 => Type::F8_E4M3,
        })
    }
}
