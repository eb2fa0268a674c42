//! `ggml-rs info`.

use std::ffi::{CStr, c_char, c_void};
use std::io::Write;

use libloading::Library;

use crate::prefix::Prefix;

pub const ITEMS: [&str; 9] = ["version", "simd", "prefix", "include", "lib", "cmake", "pkgconfig", "library", "plugin"];

/// Prints every item with its name, or the value of one.
pub fn print(only: Option<&str>, prefix: &Prefix) -> Result<(), String> {
    let mut text = String::new();
    for item in ITEMS.into_iter().filter(|&item| only.is_none_or(|only| only == item)) {
        let value = value(item, prefix)?;
        text += &if only.is_some() { format!("{value}\n") } else { format!("{item:10} {value}\n") };
    }
    std::io::stdout().write_all(text.as_bytes()).map_err(|error| error.to_string())
}

fn value(item: &str, prefix: &Prefix) -> Result<String, String> {
    let path = match item {
        "version" => return Ok(env!("CARGO_PKG_VERSION").into()),
        "simd" => return simd_level(prefix).map_err(|error| format!("cannot load the library: {error}")),
        "prefix" => prefix.0.clone(),
        "cmake" => prefix.0.join("lib/cmake/ggml"),
        "pkgconfig" => prefix.0.join("lib/pkgconfig"),
        "library" => prefix.library(),
        "plugin" => prefix.guest(),
        folder => prefix.0.join(folder),
    };
    Ok(path.display().to_string())
}

/// The level that the library picks on this processor, which it lists among its features.
fn simd_level(prefix: &Prefix) -> Result<String, libloading::Error> {
    type Registration = *mut c_void;
    type GetFeatures = unsafe extern "C" fn(Registration) -> *const [*const c_char; 2];
    type GetProcAddress = unsafe extern "C" fn(Registration, *const c_char) -> GetFeatures;
    // SAFETY: it is our own library, these are ggml's signatures, and a null name ends the list.
    unsafe {
        let library = Library::new(prefix.library())?;
        let registration = library.get::<unsafe extern "C" fn() -> Registration>(b"ggml_backend_cpu_reg")?();
        let get_proc_address = library.get::<GetProcAddress>(b"ggml_backend_reg_get_proc_address")?;
        let list = get_proc_address(registration, c"ggml_backend_get_features".as_ptr())(registration);
        let mut features = (0..).map(|index| *list.add(index)).take_while(|[name, _]| !name.is_null());
        let level = features.find(|&[name, _]| CStr::from_ptr(name) == c"KERNELS");
        Ok(level.map(|[_, level]| CStr::from_ptr(level).to_string_lossy().into()).unwrap_or_default())
    }
}
