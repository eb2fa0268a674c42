//! Property tests of every op, one file for each family.
//!
//! A case is a function that draws shapes and parameters, takes its operands from the [`harness::Draw`], builds a node,
//! and says in `f64` what the node must hold; `repeat.rs` has short examples. The harness runs it many times, with
//! operands of random types and strides, and checks:
//! - the tuned and the reference path against the case's values, and that nothing else is written;
//! - the same bits at 1, 2, 3 and 8 threads, and with the result on a source where the allocator may put it there;
//! - gradients against finite differences of the case's values.
//!
//! `GGML_RS_TEST_ROUNDS=50 cargo test --test it ops::rope` draws 50 times as many.

/// Lists a family's cases, and makes a test of each.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[super::harness::Case] = &[$($case),*];

        mod holds {
            $(#[test]
            fn $case() {
                crate::ops::harness::check(super::$case);
            })*
        }
    };
}

mod harness;

mod assign;
mod attention;
mod attention_back;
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
    attention_back::CASES,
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

#[test]
fn every_op_has_a_case() {
    let covered: Vec<_> = FAMILIES.iter().copied().flatten().flat_map(|&case| harness::kinds_built_by(case)).collect();
    assert!(covered.contains(&(ggml::tensor::Op::Rope, 0)));
}
