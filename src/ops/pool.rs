//! Pooling.

use super::OpDef;

pub const POOL_1D: OpDef = OpDef::new(c"POOL_1D", c"pool_1d(x)");
pub const POOL_2D: OpDef = OpDef::new(c"POOL_2D", c"pool_2d(x)");
pub const POOL_2D_BACK: OpDef = OpDef::new(c"POOL_2D_BACK", c"pool_2d_back(x)");
