//! Convolutions.

use super::OpDef;

pub const CONV_TRANSPOSE_1D: OpDef = OpDef::new(c"CONV_TRANSPOSE_1D", c"conv_transpose_1d(x)");
pub const CONV_2D: OpDef = OpDef::new(c"CONV_2D", c"conv_2d(x)");
pub const CONV_3D: OpDef = OpDef::new(c"CONV_3D", c"conv_3d(x)");
pub const CONV_2D_DW: OpDef = OpDef::new(c"CONV_2D_DW", c"conv_2d_dw(x)");
pub const CONV_TRANSPOSE_2D: OpDef = OpDef::new(c"CONV_TRANSPOSE_2D", c"conv_transpose_2d(x)");
