//! Repeating, its gradient, and concatenation.

use super::OpDef;

pub const REPEAT: OpDef = OpDef::new(c"REPEAT", c"repeat(x)");
pub const REPEAT_BACK: OpDef = OpDef::new(c"REPEAT_BACK", c"repeat_back(x)");
pub const CONCAT: OpDef = OpDef::new(c"CONCAT", c"concat(x, y)");
