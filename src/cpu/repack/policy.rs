//! Which weights a loader is told to repack.
//!
//! A repacked weight is a second copy beside its mapped file, and no GPU can borrow it for a large batch. So unless the
//! user asks for more, we take only what upstream would on this CPU.

use std::sync::LazyLock;

use crate::cpu::watch::variable_if_on;
use crate::dtype::Type;
use crate::simd::Level;
use crate::tensor::{Op, TensorRef};

/// `product` is the node that the loader asks about.
pub fn is_wanted(product: Op, weights: TensorRef) -> bool {
    static ALL: LazyLock<bool> = LazyLock::new(|| variable_if_on("GGML_RS_REPACK").is_some());
    let [_, _, matrices, stacks] = weights.shape();
    let has_usual_shape = stacks == 1 && (matrices > 1) == (product == Op::MulMatId);
    *ALL || has_usual_shape && usual_types(Level::active()).contains(&weights.dtype())
}

fn usual_types(level: Level) -> &'static [Type] {
    use Type::*;
    match level.name() {
        "avx2" | "avx-vnni" => &[Q4_0, Q4_K, IQ4_NL, MXFP4],
        "avx512-bw" | "avx512" | "avx512-bf16" => &[Q4_0, Q4_K, IQ4_NL, MXFP4, Q2_K],
        "dotprod" | "i8mm" => &[Q4_0, Q4_K, IQ4_NL, MXFP4, Q5_K, Q6_K, Q8_0, Q1_0],
        _ => &[],
    }
}
