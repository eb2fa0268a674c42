//! Loaded objects on Windows.

use std::ffi::{CStr, CString, OsString, c_char};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::Diagnostics::Debug::{IMAGE_DIRECTORY_ENTRY_IMPORT, IMAGE_NT_HEADERS64};
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::ProcessStatus::{
    K32EnumProcessModules, K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS,
};
use windows_sys::Win32::System::SystemServices::{IMAGE_DOS_HEADER, IMAGE_IMPORT_DESCRIPTOR};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

const LONGEST_PATH: usize = 1 << 15;
const MOST_MODULES: usize = 1 << 12;

/// There is no `ggml-rs run` here.
pub mod watcher {
    pub fn tell_of_host() {}
    pub fn tell_of_line(_: &str) {}
}

/// The host keeps pointers into this library after it has closed it, so the C runtime calls this when it loads us.
#[used]
#[unsafe(link_section = ".CRT$XCU")]
static STAY_LOADED: extern "C" fn() = {
    extern "C" fn pin() {
        module_containing(pin as *const () as usize, GET_MODULE_HANDLE_EX_FLAG_PIN);
    }
    pin
};

/// Keeps an object loaded.
pub struct Library(HMODULE);

impl Library {
    /// # Safety
    /// The library's initialisers run.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let library = unsafe { libloading::os::windows::Library::new(path) };
        let reason = |error: libloading::Error| std::error::Error::source(&error).unwrap_or(&error).to_string();
        library.map(|library| Self(library.into_raw() as HMODULE)).map_err(reason)
    }

    /// In the order of loading.
    pub fn all() -> impl Iterator<Item = Self> {
        let (mut modules, mut bytes) = (vec![std::ptr::null_mut(); MOST_MODULES], 0);
        // SAFETY: the call writes at most that many bytes.
        unsafe {
            K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), size_of_val(&*modules) as u32, &mut bytes)
        };
        modules.truncate(bytes as usize / size_of::<HMODULE>());
        modules.into_iter().filter_map(|module| module_containing(module.addr(), 0)).map(Self)
    }

    /// `None`: a name has a meaning only within one DLL.
    pub fn global() -> Option<Self> {
        None
    }

    /// Looks in the object and in those that it imports from.
    pub fn find(&self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the names are terminated, and what this object imports from stays loaded with it.
        unsafe {
            let imported = self.imported_files().map(|file| GetModuleHandleA(file.as_ptr().cast()));
            let mut modules = [self.0].into_iter().chain(imported).filter(|module| !module.is_null());
            modules.find_map(|module| GetProcAddress(module, name.as_ptr().cast())).map(|function| function as usize)
        }
    }

    fn imported_files(&self) -> impl Iterator<Item = &CStr> {
        // SAFETY: a module's handle is the address of its image, whose headers the loader has checked and mapped.
        unsafe {
            let at = |offset: u32| self.0.byte_add(offset as usize);
            let headers = at((*self.0.cast::<IMAGE_DOS_HEADER>()).e_lfanew as u32).cast::<IMAGE_NT_HEADERS64>();
            let table =
                headers.read_unaligned().OptionalHeader.DataDirectory[usize::from(IMAGE_DIRECTORY_ENTRY_IMPORT)];
            let entries = at(table.VirtualAddress).cast::<IMAGE_IMPORT_DESCRIPTOR>();
            let count = table.Size as usize / size_of::<IMAGE_IMPORT_DESCRIPTOR>();
            let names = (0..count).map(move |index| entries.add(index).read_unaligned().Name);
            names.take_while(|&name| name != 0).map(move |name| CStr::from_ptr(at(name).cast::<c_char>()))
        }
    }

    /// Leaves the object loaded for the life of the process.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this undoes `load`, or the reference that `all` took.
        unsafe { FreeLibrary(self.0) };
    }
}

/// The core lies beside the guest.
pub fn core_path() -> Result<PathBuf, String> {
    let path = super::own_path().with_file_name("ggml-rs.dll");
    if path.exists() { Ok(path) } else { Err(format!("{} is missing; copy it with the plugin", path.display())) }
}

/// The most bytes that this process has had resident.
pub fn peak_memory() -> usize {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the call writes at most that many bytes.
    unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size_of_val(&counters) as u32) };
    counters.PeakWorkingSetSize
}

pub fn path_containing(address: usize) -> Option<PathBuf> {
    let module = module_containing(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)?;
    let mut path = vec![0; LONGEST_PATH];
    // SAFETY: the call writes at most that many units.
    let len = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), LONGEST_PATH as u32) } as usize;
    (len > 0).then(|| OsString::from_wide(&path[..len]).into())
}

fn module_containing(address: usize, flags: u32) -> Option<HMODULE> {
    let mut module = std::ptr::null_mut();
    // SAFETY: with this flag the address is only compared.
    let found =
        unsafe { GetModuleHandleExW(flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address as _, &mut module) };
    (found != 0).then_some(module)
}
