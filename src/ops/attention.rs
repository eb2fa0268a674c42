//! Fused attention.

use super::OpDef;

pub const FLASH_ATTN_EXT: OpDef = OpDef::new(c"FLASH_ATTN_EXT", c"flash_attn_ext(x)");
