//! Softmax.

use super::OpDef;

pub const SOFT_MAX: OpDef = OpDef::new(c"SOFT_MAX", c"soft_max(x)");
pub const SOFT_MAX_BACK: OpDef = OpDef::new(c"SOFT_MAX_BACK", c"soft_max_back(x)");
