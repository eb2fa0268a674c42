//! Pointwise ops of one tensor.

use super::OpDef;

pub const SQR: OpDef = OpDef::new(c"SQR", c"x^2");
pub const SQRT: OpDef = OpDef::new(c"SQRT", c"√x");
pub const LOG: OpDef = OpDef::new(c"LOG", c"log(x)");
pub const SIN: OpDef = OpDef::new(c"SIN", c"sin(x)");
pub const COS: OpDef = OpDef::new(c"COS", c"cos(x)");
pub const SILU_BACK: OpDef = OpDef::new(c"SILU_BACK", c"silu_back(x)");
pub const SCALE: OpDef = OpDef::new(c"SCALE", c"x*v");
pub const CLAMP: OpDef = OpDef::new(c"CLAMP", c"clamp(x)");
pub const LEAKY_RELU: OpDef = OpDef::new(c"LEAKY_RELU", c"leaky_relu(x)");
pub const UNARY: OpDef = OpDef::new(c"UNARY", c"unary(x)");
pub const SIGMOID_BACK: OpDef = OpDef::new(c"SIGMOID_BACK", c"sigmoid_back(x)");
