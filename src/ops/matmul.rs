//! Matrix products.

use super::OpDef;

pub const MUL_MAT: OpDef = OpDef::new(c"MUL_MAT", c"X*Y");
pub const MUL_MAT_ID: OpDef = OpDef::new(c"MUL_MAT_ID", c"X[i]*Y");
pub const OUT_PROD: OpDef = OpDef::new(c"OUT_PROD", c"X*Y");
