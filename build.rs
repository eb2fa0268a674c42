//! Compiles the C bodies of the variadic exports, reads `GGML_MAX_NAME`, and names the shared library.

use std::env;

const USUAL_MAX_NAME: usize = 64;

/// The bytes of a tensor's name. A tensor's size must stay a multiple of the alignment in a context.
fn max_name() -> usize {
    println!("cargo::rerun-if-env-changed=GGML_MAX_NAME");
    let Some(text) = env::var("GGML_MAX_NAME").ok().filter(|text| !text.is_empty()) else { return USUAL_MAX_NAME };
    match text.parse() {
        Ok(bytes @ USUAL_MAX_NAME..=1024) if bytes % 16 == 0 => bytes,
        _ => {
            println!("cargo::error=GGML_MAX_NAME is {text:?}, and must be a multiple of 16 from 64 to 1024");
            USUAL_MAX_NAME
        }
    }
}

fn main() {
    println!("cargo::rerun-if-changed=src/capi/variadic.c");
    let max_name = max_name();
    cc::Build::new()
        .file("src/capi/variadic.c")
        .define("GGML_MAX_NAME", &*max_name.to_string())
        .flag_if_supported("-fexceptions")
        .compile("variadic");

    // Longer names move the fields of a tensor. Another name for `ggml_init` keeps the linker from mixing such a build
    // with the usual one, and another version keeps the loader from it.
    let (init, version) = match max_name {
        USUAL_MAX_NAME => ("ggml_init".to_owned(), "1".to_owned()),
        bytes => (format!("ggml_init_max_name_{bytes}"), format!("1-name{bytes}")),
    };
    println!("cargo::rustc-env=GGML_RS_MAX_NAME={max_name}");
    println!("cargo::rustc-env=GGML_RS_INIT_SYMBOL={init}");
    println!("cargo::rustc-env=GGML_RS_SO_VERSION={version}");

    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // Worker threads outlive `dlclose`, hence `nodelete`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-base.so.{version},-Bsymbolic,-z,nodelete");
    }
}
