//! Tensors made from a pattern.

use super::OpDef;

pub const DIAG: OpDef = OpDef::new(c"DIAG", c"diag(x)");
pub const ARANGE: OpDef = OpDef::new(c"ARANGE", c"arange(start, stop, step)");
pub const TIMESTEP_EMBEDDING: OpDef =
    OpDef::new(c"TIMESTEP_EMBEDDING", c"timestep_embedding(timesteps, dim, max_period)");
pub const TRI: OpDef = OpDef::new(c"TRI", c"tri(x)");
pub const FILL: OpDef = OpDef::new(c"FILL", c"fill(x, c)");
