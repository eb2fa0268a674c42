//! Optimizer steps.

use super::OpDef;

pub const OPT_STEP_ADAMW: OpDef = OpDef::new(c"OPT_STEP_ADAMW", c"adamw(x)");
pub const OPT_STEP_SGD: OpDef = OpDef::new(c"OPT_STEP_SGD", c"sgd(x)");
