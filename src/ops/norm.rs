//! Normalizations.

use super::OpDef;

pub const NORM: OpDef = OpDef::new(c"NORM", c"norm(x)");
pub const RMS_NORM: OpDef = OpDef::new(c"RMS_NORM", c"rms_norm(x)");
pub const RMS_NORM_BACK: OpDef = OpDef::new(c"RMS_NORM_BACK", c"rms_norm_back(x)");
pub const GROUP_NORM: OpDef = OpDef::new(c"GROUP_NORM", c"group_norm(x)");
pub const L2_NORM: OpDef = OpDef::new(c"L2_NORM", c"l2_norm(x)");
