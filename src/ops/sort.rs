//! Sorting and selection.

use super::OpDef;

pub const ARGSORT: OpDef = OpDef::new(c"ARGSORT", c"argsort(x)");
pub const TOP_K: OpDef = OpDef::new(c"TOP_K", c"top_k(x)");
pub const TOP_K_MASK: OpDef = OpDef::new(c"TOP_K_MASK", c"top_k_mask(mask, top_k, score, blocks, extra)");
