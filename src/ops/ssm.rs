//! State-space models.

use super::OpDef;

pub const SSM_CONV: OpDef = OpDef::new(c"SSM_CONV", c"ssm_conv(x)");
pub const SSM_SCAN: OpDef = OpDef::new(c"SSM_SCAN", c"ssm_scan(x)");
