//! Unfolding images into columns, and back.

use super::OpDef;

pub const IM2COL: OpDef = OpDef::new(c"IM2COL", c"im2col(x)");
pub const IM2COL_BACK: OpDef = OpDef::new(c"IM2COL_BACK", c"im2col_back(x)");
pub const IM2COL_3D: OpDef = OpDef::new(c"IM2COL_3D", c"im2col_3d(x)");
pub const COL2IM_1D: OpDef = OpDef::new(c"COL2IM_1D", c"col2im_1d(x)");
