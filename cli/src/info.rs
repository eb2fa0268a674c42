//! `ggml-rs info`.

use crate::library::Ggml;
use crate::prefix::Prefix;

pub const ITEMS: [&str; 9] = ["version", "simd", "prefix", "include", "lib", "cmake", "pkgconfig", "library", "plugin"];

/// Prints every item with its name, or the value of one.
pub fn print(only: Option<&str>, prefix: &Prefix) -> Result<(), String> {
    let mut text = String::new();
    for item in ITEMS.into_iter().filter(|&item| only.is_none_or(|only| only == item)) {
        let value = value(item, prefix)?;
        text += &if only.is_some() { format!("{value}\n") } else { format!("{item:10} {value}\n") };
    }
    crate::print(&text)
}

fn value(item: &str, prefix: &Prefix) -> Result<String, String> {
    let path = match item {
        "version" => return Ok(env!("CARGO_PKG_VERSION").into()),
        "simd" => return Ok(Ggml::open(prefix)?.simd_level()),
        "prefix" => prefix.0.clone(),
        "cmake" => prefix.join(&["lib", "cmake", "ggml"]),
        "pkgconfig" => prefix.join(&["lib", "pkgconfig"]),
        "library" => prefix.library(),
        "plugin" => prefix.guest(),
        folder => prefix.join(&[folder]),
    };
    Ok(path.display().to_string())
}
