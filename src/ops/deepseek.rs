//! The indexer and hyper-connections of DeepSeek models.

use super::OpDef;

pub const LIGHTNING_INDEXER: OpDef = OpDef::new(c"LIGHTNING_INDEXER", c"lightning_indexer(q, k, weights, mask)");
pub const DSV4_HC_COMB: OpDef = OpDef::new(c"DSV4_HC_COMB", c"dsv4_hc_comb(mixes, scale, base)");
pub const DSV4_HC_PRE: OpDef = OpDef::new(c"DSV4_HC_PRE", c"dsv4_hc_pre(x, weights)");
pub const DSV4_HC_POST: OpDef = OpDef::new(c"DSV4_HC_POST", c"dsv4_hc_post(x, residual, post, comb)");
