//! Windows and relative positions, as in Segment Anything.

use super::OpDef;

pub const WIN_PART: OpDef = OpDef::new(c"WIN_PART", c"win_part(x)");
pub const WIN_UNPART: OpDef = OpDef::new(c"WIN_UNPART", c"win_unpart(x)");
pub const GET_REL_POS: OpDef = OpDef::new(c"GET_REL_POS", c"get_rel_pos(x)");
pub const ADD_REL_POS: OpDef = OpDef::new(c"ADD_REL_POS", c"add_rel_pos(x)");
