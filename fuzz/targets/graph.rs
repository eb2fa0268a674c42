//! Builds, differentiates and computes graphs from arbitrary calls of the C interface.

#![no_main]

#[path = "../../tests/it/errors/constructors.rs"]
mod constructors;
#[path = "../../tests/it/errors/script.rs"]
mod script;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    script::Script::new(bytes).run();
});
