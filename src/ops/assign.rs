//! Writing into a strided part of a tensor.

use super::OpDef;

pub const ACC: OpDef = OpDef::new(c"ACC", c"view(x,nb,offset)+=y->x");
pub const SET: OpDef = OpDef::new(c"SET", c"y-\\>view(x)");
