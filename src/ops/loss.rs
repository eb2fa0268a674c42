//! Losses.

use super::OpDef;

pub const CROSS_ENTROPY_LOSS: OpDef = OpDef::new(c"CROSS_ENTROPY_LOSS", c"cross_entropy_loss(x,y)");
pub const CROSS_ENTROPY_LOSS_BACK: OpDef = OpDef::new(c"CROSS_ENTROPY_LOSS_BACK", c"cross_entropy_loss_back(x,y)");
