//! Linear attention with a recurrent state.

use super::OpDef;

pub const RWKV_WKV6: OpDef = OpDef::new(c"RWKV_WKV6", c"rwkv_wkv6(k, v, r, tf, td, s)");
pub const GATED_LINEAR_ATTN: OpDef = OpDef::new(c"GATED_LINEAR_ATTN", c"gated_linear_attn(k, v, q, gate, s)");
pub const RWKV_WKV7: OpDef = OpDef::new(c"RWKV_WKV7", c"rwkv_wkv7(r, w, k, v, a, b, s)");
