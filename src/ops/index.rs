//! Reading and writing rows by index.

use super::OpDef;

pub const GET_ROWS: OpDef = OpDef::new(c"GET_ROWS", c"get_rows(x)");
pub const GET_ROWS_BACK: OpDef = OpDef::new(c"GET_ROWS_BACK", c"get_rows_back(x)");
pub const SET_ROWS: OpDef = OpDef::new(c"SET_ROWS", c"set_rows(x)");
