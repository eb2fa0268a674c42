//! Sets how the guest is linked.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    // The host keeps pointers into this library after it has closed it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // A preloaded library must not pull in the system's libgcc_s, which would hide a newer one that the program brings.
    if std::env::var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
