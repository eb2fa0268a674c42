//! Tests that read the library's source. The headers are generated here.

#![cfg(test)]

mod headers;
mod layers;

/// The library's folder.
fn root() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}
