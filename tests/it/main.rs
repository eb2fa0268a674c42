//! The integration tests, in one binary so that the library is linked once.

mod errors;
mod levels;
mod ops;
mod safe_api;
mod skip;

/// `GGML_RS_TEST_ROUNDS` multiplies the draws of the random tests.
fn rounds() -> u64 {
    std::env::var("GGML_RS_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}
