//! Gated delta networks.

use super::OpDef;

pub const SOLVE_TRI: OpDef = OpDef::new(c"SOLVE_TRI", c"A X = B, A triangular, solve X");
pub const GATED_DELTA_NET: OpDef = OpDef::new(c"GATED_DELTA_NET", c"gated_delta_net(q, k, v, g, beta, s)");
