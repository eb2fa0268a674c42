//! What a DLL says about itself, read without loading it.

use std::fs::File;
use std::path::Path;

use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile64};
use object::{Object, ReadCache};

/// Gives `None` for a file that cannot be read as a DLL.
fn read<R>(path: &Path, body: impl for<'a> FnOnce(PeFile64<'a, &'a ReadCache<File>>) -> Option<R>) -> Option<R> {
    body(PeFile64::parse(&ReadCache::new(File::open(path).ok()?)).ok()?)
}

/// The names of the DLLs that the file is linked to.
pub fn needed_libraries(path: &Path) -> Vec<String> {
    let names = read(path, |file| {
        Some(file.import_libraries().ok()?.flatten().map(|dll| String::from_utf8_lossy(dll.name()).into()).collect())
    });
    names.unwrap_or_default()
}

/// The major and minor version in the file's header, where CMake puts a target's `VERSION`. Zeros if it was given none.
pub fn version(path: &Path) -> Option<[u16; 2]> {
    read(path, |file| {
        let header = file.nt_headers().optional_header();
        Some([header.major_image_version(), header.minor_image_version()])
    })
}
