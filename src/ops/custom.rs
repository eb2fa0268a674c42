//! Ops that call the client, or only wait.

use super::OpDef;

pub const MAP_CUSTOM1: OpDef = OpDef::new(c"MAP_CUSTOM1", c"map_custom(x)");
pub const MAP_CUSTOM2: OpDef = OpDef::new(c"MAP_CUSTOM2", c"map_custom(x,y)");
pub const MAP_CUSTOM3: OpDef = OpDef::new(c"MAP_CUSTOM3", c"map_custom(x,y,z)");
pub const CUSTOM: OpDef = OpDef::new(c"CUSTOM", c"custom(x)");
pub const SLEEP: OpDef = OpDef::new(c"SLEEP", c"sleep(x)");
