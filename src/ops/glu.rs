//! Gated linear units.

use super::OpDef;

pub const GLU: OpDef = OpDef::new(c"GLU", c"glu(x)");
