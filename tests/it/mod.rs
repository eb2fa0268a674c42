//! The integration tests. `src/lib.rs` takes them in as a module, so that they and the unit tests share one compilation
//! of the kernels.

mod errors;
mod levels;
mod ops;
mod safe_api;
pub mod skip;

/// `GGML_RS_TEST_ROUNDS` multiplies the draws of the random tests.
pub fn rounds() -> u64 {
    std::env::var("GGML_RS_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}
