//! Rotary position embeddings.

use super::OpDef;

pub const ROPE: OpDef = OpDef::new(c"ROPE", c"rope(x)");
pub const ROPE_BACK: OpDef = OpDef::new(c"ROPE_BACK", c"rope_back(x)");
