//! Pointwise ops of two tensors, the second of which is repeated.

use super::OpDef;

pub const ADD: OpDef = OpDef::new(c"ADD", c"x+y");
pub const ADD_ID: OpDef = OpDef::new(c"ADD_ID", c"x[i]+y");
pub const SUB: OpDef = OpDef::new(c"SUB", c"x-y");
pub const MUL: OpDef = OpDef::new(c"MUL", c"x*y");
pub const DIV: OpDef = OpDef::new(c"DIV", c"x/y");
