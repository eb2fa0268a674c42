//! Interpolation.

use super::OpDef;

pub const UPSCALE: OpDef = OpDef::new(c"UPSCALE", c"upscale(x)");
