//! Padding and rolling.

use super::OpDef;

pub const PAD: OpDef = OpDef::new(c"PAD", c"pad(x)");
pub const PAD_REFLECT_1D: OpDef = OpDef::new(c"PAD_REFLECT_1D", c"pad_reflect_1d(x)");
pub const ROLL: OpDef = OpDef::new(c"ROLL", c"roll(x)");
