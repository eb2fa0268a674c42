//! Compiles the C bodies of the variadic exports, reads `GGML_MAX_NAME` and `GGML_RS_NATIVE`, checks MinGW's C runtime,
//! and names the shared library.

use std::path::Path;
use std::{env, fs};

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

/// The levels of `simd/level.rs` that share this processor's best kernels.
fn native_levels() -> &'static [&'static str] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return match (is_x86_feature_detected!("avx512bw"), is_x86_feature_detected!("avx512vnni")) {
            (true, true) => &["avx512", "avx512-bf16"],
            (true, false) => &["avx512-bw"],
            _ if is_x86_feature_detected!("avxvnni") => &["avx-vnni"],
            _ => &["avx2"],
        };
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        return if std::arch::is_aarch64_feature_detected!("i8mm") { &["i8mm"] } else { &["dotprod"] };
    }
    &[]
}

/// Levels that cannot run on this processor.
fn absent_levels() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let levels = [
        ("avx-vnni", is_x86_feature_detected!("avxvnni")),
        ("avx512-bw", is_x86_feature_detected!("avx512bw")),
        ("avx512", is_x86_feature_detected!("avx512vnni")),
        ("avx512-bf16", is_x86_feature_detected!("avx512bf16")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels: [(&str, bool); 0] = [];
    levels.into_iter().filter(|(_, is_present)| !is_present).map(|(level, _)| level).collect()
}

/// Most of the build time goes to the kernels, once for each level. A library that stays here needs only one, and the
/// tests need only those that can run.
fn choose_levels() {
    println!("cargo::rerun-if-env-changed=GGML_RS_NATIVE");
    println!("cargo::rustc-check-cfg=cfg(native, absent, values(any()))");
    if env::var("HOST") == env::var("TARGET") {
        absent_levels().iter().for_each(|level| println!("cargo::rustc-cfg=absent=\"{level}\""));
    }
    if env::var("GGML_RS_NATIVE").as_deref() != Ok("1") {
        return;
    }
    if env::var("HOST") != env::var("TARGET") {
        println!("cargo::error=GGML_RS_NATIVE=1 builds for this processor, so it cannot be used to cross-compile");
    } else if let levels @ [_, ..] = native_levels() {
        println!("cargo::rustc-cfg=native");
        levels.iter().chain(&["portable"]).for_each(|level| println!("cargo::rustc-cfg=native=\"{level}\""));
    }
}

/// llama.cpp opens a model with `ggml_fopen`, and reads it with its own C runtime. A `FILE` of the old `msvcrt.dll`
/// means nothing to the Universal C Runtime, which MSVC's programs use.
fn refuse_msvcrt() {
    let is_mingw = env::var("TARGET").is_ok_and(|target| target.ends_with("-windows-gnu"));
    // A Rust program that depends on the crate is linked with it, and so has the same runtime.
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none();
    if !is_mingw || is_dependency {
        return;
    }
    // Only here, since CMake always sets it: elsewhere, make and CMake could not share one build.
    println!("cargo::rerun-if-env-changed=GGML_RS_ALLOW_MSVCRT");
    if env::var("GGML_RS_ALLOW_MSVCRT").as_deref() == Ok("1") {
        return;
    }
    let probe = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("runtime.c");
    fs::write(&probe, "#include <_mingw.h>\n#ifndef _UCRT\nuses_msvcrt\n#endif\n").expect("OUT_DIR is writable");
    if String::from_utf8_lossy(&cc::Build::new().file(probe).expand()).contains("uses_msvcrt") {
        println!(
            "cargo::error=this MinGW is for msvcrt.dll, so a program that MSVC built could load no model through the \
             library. Use one for the Universal C Runtime, such as conda-forge's or MSYS2's UCRT64. If this compiler \
             also builds every program that uses the library, set GGML_RS_ALLOW_MSVCRT=1"
        );
    }
}

fn compile_variadics(max_name: usize) {
    println!("cargo::rerun-if-changed=src/capi/variadic.c");
    println!("cargo::rerun-if-env-changed=GGML_RS_CHECK_ONLY");
    // `cargo check` links nothing, so it can do without the target's C compiler.
    if env::var_os("GGML_RS_CHECK_ONLY").is_none() {
        refuse_msvcrt();
        cc::Build::new()
            .file("src/capi/variadic.c")
            .define("GGML_MAX_NAME", &*max_name.to_string())
            .std("c11")
            .flag_if_supported("-fexceptions")
            .compile("variadic");
    }
}

fn main() {
    let max_name = max_name();
    compile_variadics(max_name);
    choose_levels();

    // Longer names move the fields of a tensor. Another name for `ggml_init` keeps the linker from mixing such a build
    // with the usual one, and another version keeps the loader from it.
    let (init, version) = match max_name {
        USUAL_MAX_NAME => ("ggml_init".to_owned(), "1".to_owned()),
        bytes => (format!("ggml_init_max_name_{bytes}"), format!("1-name{bytes}")),
    };
    println!("cargo::rustc-env=GGML_RS_MAX_NAME={max_name}");
    println!("cargo::rustc-env=GGML_RS_INIT_SYMBOL={init}");
    println!("cargo::rustc-env=GGML_RS_SO_VERSION={version}");

    // The file gets this name when it is installed. A DLL has no name but its file's.
    let link = |arguments: String| println!("cargo::rustc-cdylib-link-arg=-Wl,{arguments}");
    if env::var("CARGO_CFG_TARGET_VENDOR").as_deref() == Ok("apple") {
        link(format!("-install_name,@rpath/libggml-base.{version}.dylib,-compatibility_version,1.0.0"));
        link(format!("-current_version,{}", env!("CARGO_PKG_VERSION")));
    } else if env::var_os("CARGO_CFG_UNIX").is_some() {
        // Worker threads outlive `dlclose`, hence `nodelete`.
        link(format!("-soname,libggml-base.so.{version},-Bsymbolic,-z,nodelete"));
    }
}
