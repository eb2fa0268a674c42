//! The loader of DLLs.

use std::ffi::{CStr, OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libloading::os::windows::Library;
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::*;

/// How the names of ggml's libraries end.
pub const NAME_ENDINGS: &[&str] = &[".dll"];
const LONGEST_PATH: usize = 1 << 15;

/// Worker threads outlive `FreeLibrary`, so the C runtime calls this when it loads us.
#[used]
#[unsafe(link_section = ".CRT$XCU")]
static STAY_LOADED: extern "C" fn() = {
    extern "C" fn pin() {
        module_containing(pin as *const c_void, GET_MODULE_HANDLE_EX_FLAG_PIN);
    }
    pin
};

/// # Safety
/// The library's initialisers run.
pub unsafe fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { libloading::Library::new(path) }
}

pub fn loaded(path: &Path) -> Option<libloading::Library> {
    Library::open_already_loaded(path).ok().map(Into::into)
}

/// Null: a name has a meaning only within one DLL.
pub fn global_symbol(_: &CStr) -> *mut c_void {
    std::ptr::null_mut()
}

/// The loaded ELF objects, of which there are none.
pub fn loaded_files() -> Vec<PathBuf> {
    Vec::new()
}

pub fn file_containing(address: *const c_void) -> Option<PathBuf> {
    let module = module_containing(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)?;
    let mut path = vec![0; LONGEST_PATH];
    // SAFETY: the call writes at most that many units.
    let len = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), LONGEST_PATH as u32) } as usize;
    (len > 0).then(|| OsString::from_wide(&path[..len]).into())
}

fn module_containing(address: *const c_void, flags: u32) -> Option<HMODULE> {
    let mut module = std::ptr::null_mut();
    // SAFETY: with this flag the address is only compared.
    let found =
        unsafe { GetModuleHandleExW(flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address.cast(), &mut module) };
    (found != 0).then_some(module)
}
