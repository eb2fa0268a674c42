//! Every constructor, with arguments that are mostly wrong.

use std::path::Path;

use ggml::error::ErrorKind;
use ggml::tensor::ContextPtr;

use super::constructors::{CONSTRUCTORS, SLICES};
use super::script::{Script, take_error};
use crate::it::rounds;

fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Custom ops are left out, since they take a function.
#[test]
fn no_constructor_is_left_out() {
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("src/capi/ggml/ops").read_dir().unwrap() {
        for function in std::fs::read_to_string(file.unwrap().path()).unwrap().split("\" fn ").skip(1) {
            let (name, arguments) = function.split_once('(').unwrap();
            let builds = arguments.trim_start().starts_with("ctx: ContextPtr") && !name.contains("custom");
            assert!(!builds || CONSTRUCTORS.iter().any(|listed| listed.0 == name), "{name} is missing");
        }
    }
}

#[test]
fn every_constructor_refuses_null_and_passes_a_failure_on() {
    for &constructor @ (name, call) in CONSTRUCTORS.iter().chain(SLICES) {
        assert!(call(ContextPtr::NULL, &mut Script::new(&[])).get().is_err());
        assert_eq!(take_error(name), Some(ErrorKind::InvalidArgument), "{name}");
        if !["ggml_arange", "ggml_new_tensor_4d"].contains(&name) {
            assert_eq!(Script::new(&[62; 64]).call(constructor), Err(ErrorKind::InvalidArgument), "{name}");
            assert_eq!(Script::new(&[63; 64]).call(constructor), Err(ErrorKind::EarlierFailure), "{name}");
        }
    }
}

#[test]
fn each_constructor_works_or_says_why_not() {
    let mut computed = 0;
    for (&constructor, number) in CONSTRUCTORS.iter().chain(SLICES).zip(0..) {
        for seed in 0..40 * rounds() {
            let bytes = random_bytes(number << 32 | seed, 80);
            let mut script = Script::new(&bytes);
            computed += usize::from(script.call(constructor).is_ok() && script.compute(1, seed % 2 == 0));
        }
    }
    assert!(computed > 1000, "only {computed} graphs were computed");
}

#[test]
fn any_sequence_of_calls_works_or_says_why_not() {
    let computed = (0..2000 * rounds()).filter(|&seed| Script::new(&random_bytes(seed, 100)).run()).count();
    assert!(computed > 200, "only {computed} graphs were computed");
}
