//! Sums, means and counts.

use super::OpDef;

pub const SUM: OpDef = OpDef::new(c"SUM", c"Σx");
pub const SUM_ROWS: OpDef = OpDef::new(c"SUM_ROWS", c"Σx_k");
pub const CUMSUM: OpDef = OpDef::new(c"CUMSUM", c"cumsum(x)");
pub const MEAN: OpDef = OpDef::new(c"MEAN", c"Σx/n");
pub const ARGMAX: OpDef = OpDef::new(c"ARGMAX", c"argmax(x)");
pub const COUNT_EQUAL: OpDef = OpDef::new(c"COUNT_EQUAL", c"count_equal(x)");
