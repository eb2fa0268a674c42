//! The gradient of fused attention.

use super::OpDef;

pub const FLASH_ATTN_BACK: OpDef = OpDef::new(c"FLASH_ATTN_BACK", c"flash_attn_back(x)");
