//! Compiles the C bodies of the variadic exports and names the shared library.

fn main() {
    println!("cargo::rerun-if-changed=src/capi/variadic.c");
    cc::Build::new().file("src/capi/variadic.c").flag_if_supported("-fexceptions").compile("variadic");

    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // Worker threads outlive `dlclose`, hence `nodelete`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-base.so.1,-Bsymbolic,-z,nodelete");
    }
}
