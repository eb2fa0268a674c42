//! Property tests of every op, one file for each family.
//!
//! A case is a function that draws shapes and parameters, takes its operands from the [`harness::Draw`], builds a node,
//! and says in `f64` what the node must hold; `repeat.rs` has short examples. The harness runs it many times, with
//! operands of random types and strides, and checks:
//! - the tuned and the reference path against the case's values, and that nothing else is written;
//! - the same bits at 1, 2, 3 and 8 threads, and with the result on a source where the allocator may put it there;
//! - an error, and no abort, when each large allocation of the kernels fails in turn;
//! - gradients against finite differences of the case's values.
//!
//! `GGML_RS_TEST_ROUNDS=50 cargo test --lib it::ops::rope` draws 50 times as many.

/// Lists a family's cases, and makes a test of each.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[super::harness::Case] = &[$($case),*];

        mod holds {
            $(#[test]
            fn $case() {
                crate::it::ops::harness::check(super::$case);
            })*
        }
    };
}

use std::collections::HashSet;

use ggml::tensor::{GluOp, Op, UnaryOp};

mod harness;

mod accuracy;
mod assign;
mod attention;
mod binary;
mod conv;
mod copy;
mod custom;
mod deepseek;
mod delta_net;
mod generate;
mod glu;
mod im2col;
mod index;
mod loss;
mod matmul;
mod norm;
mod optimizer;
mod pad;
mod pool;
mod reduce;
mod repeat;
mod resize;
mod rope;
mod rwkv;
mod slice;
mod softmax;
mod solve;
mod sort;
mod ssm;
mod unary;
mod view;
mod window;

const FAMILIES: &[&[harness::Case]] = &[
    assign::CASES,
    attention::CASES,
    binary::CASES,
    conv::CASES,
    copy::CASES,
    custom::CASES,
    deepseek::CASES,
    delta_net::CASES,
    generate::CASES,
    glu::CASES,
    im2col::CASES,
    index::CASES,
    loss::CASES,
    matmul::CASES,
    norm::CASES,
    optimizer::CASES,
    pad::CASES,
    pool::CASES,
    reduce::CASES,
    repeat::CASES,
    resize::CASES,
    rope::CASES,
    rwkv::CASES,
    slice::CASES,
    softmax::CASES,
    solve::CASES,
    sort::CASES,
    ssm::CASES,
    unary::CASES,
    view::CASES,
    window::CASES,
];

/// Every op, and every kind of those that have kinds.
fn all_kinds() -> impl Iterator<Item = (Op, i32)> {
    let kinds = |op| match op {
        Op::Unary => UnaryOp::ALL.len(),
        Op::Glu => GluOp::ALL.len(),
        // No constructor builds these.
        Op::None | Op::FlashAttnBack => 0,
        _ => 1,
    };
    Op::ALL.iter().flat_map(move |&op| (0..kinds(op) as i32).map(move |kind| (op, kind)))
}

fn missing(of_case: fn(harness::Case) -> Vec<(Op, i32)>) -> impl Iterator<Item = (Op, i32)> {
    let covered: HashSet<_> = FAMILIES.iter().copied().flatten().flat_map(|&case| of_case(case)).collect();
    all_kinds().filter(move |kind| !covered.contains(kind))
}

#[test]
fn every_op_has_a_case() {
    assert_eq!(missing(harness::kinds_built_by).collect::<Vec<_>>(), []);
}

#[test]
fn every_gradient_has_a_case() {
    let unchecked = missing(harness::kinds_differentiated_by).filter(|&(op, _)| ggml::ops::def(op).grad.is_some());
    assert_eq!(unchecked.collect::<Vec<_>>(), []);
}

/// docs/tensors.md has this list.
#[test]
fn only_these_ops_have_no_gradient() {
    use Op::*;
    let constant = [None, Argmax, CountEqual, Arange, Argsort, TopK, Fill, FlashAttnBack];
    let recurrent = [SsmScan, RwkvWkv6, GatedLinearAttn, RwkvWkv7, GatedDeltaNet];
    let opaque = [MapCustom1, MapCustom2, MapCustom3, Custom, OptStepAdamw, OptStepSgd];
    let without: Vec<_> = Op::ALL.iter().copied().filter(|&op| ggml::ops::def(op).grad.is_none()).collect();
    assert_eq!(without, [&constant[..], &recurrent, &opaque].concat());
}
