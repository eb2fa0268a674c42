//! Loaded objects on Linux.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

use super::is_own;

/// Keeps an object loaded.
pub struct Library(unix::Library);

impl Library {
    /// # Safety
    /// The library's initialisers run.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Self).map_err(|error| error.to_string())
    }

    /// The object at `path`, if it is loaded already. The empty path is the executable's.
    fn loaded(path: &Path) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        unsafe { unix::Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Self)
    }

    pub fn containing(address: usize) -> Option<Self> {
        Self::loaded(&path_containing(address)?)
    }

    /// In the order of loading.
    pub fn all() -> impl Iterator<Item = Self> {
        all().into_iter().filter_map(|(path, _)| Self::loaded(&path))
    }

    /// The executable and everything that is linked to it, preloaded, or opened with `RTLD_GLOBAL`.
    pub fn global() -> Option<Self> {
        Some(Self(unix::Library::this()))
    }

    /// Looks in the object and in those that it depends on.
    pub fn find(&self, name: &str) -> Option<usize> {
        // SAFETY: only the address is taken.
        unsafe { self.0.get::<usize>(name.as_bytes()) }.ok().map(|address| *address)
    }

    /// Leaves the object loaded for the life of the process.
    pub fn keep(self) {
        self.0.into_raw();
    }
}

/// In a prefix, the core is one folder up. A copy of the guest elsewhere needs a copy of the core beside it.
pub fn core_path() -> Result<PathBuf, String> {
    let own = super::own_path().canonicalize().map_err(|error| error.to_string())?;
    let places = [own.with_file_name("libggml-rs.so"), own.with_file_name("../libggml-base.so.1")];
    let is_in_prefix = own.parent().is_some_and(|folder| folder.ends_with("ggml-rs"));
    let found = places[..1 + usize::from(is_in_prefix)].iter().find(|path| path.exists());
    let advice = "link to the plugin instead of copying it, or copy libggml-base.so.1 there too";
    found.cloned().ok_or_else(|| format!("{} is missing; {advice}", places[usize::from(is_in_prefix)].display()))
}

/// The most bytes that this process has had resident.
pub fn peak_memory() -> usize {
    // SAFETY: zeros are such a struct, and the call fills it in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as usize * 1024
    }
}

/// The path and the addresses of each object, in the order of loading.
fn all() -> Vec<(PathBuf, Range<usize>)> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a filled-in struct, and `list` is the one below.
        unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            let start = segments.clone().map(|segment| segment.p_vaddr).min().unwrap_or(0);
            let end = segments.map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
            let [start, end] = [start, end].map(|offset| info.dlpi_addr.wrapping_add(offset) as usize);
            let path = OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes());
            (*list.cast::<Vec<(PathBuf, Range<usize>)>>()).push((path.into(), start..end));
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: the callback expects this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}

pub fn path_containing(address: usize) -> Option<PathBuf> {
    all().into_iter().find(|(_, addresses)| addresses.contains(&address)).map(|(path, _)| path)
}

/// Whether `address` lies in the exported function called `name`.
pub fn lies_in(address: usize, name: &CStr) -> bool {
    // SAFETY: zeros are such a struct, and the loader fills in null or a terminated name.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as _, &mut found) != 0
            && !found.dli_sname.is_null()
            && CStr::from_ptr(found.dli_sname) == name
    }
}

/// The function that `caller` would have reached if this library did not export `name`.
pub fn displaced(name: &CStr, caller: usize) -> Option<usize> {
    // SAFETY: the name is terminated.
    let next = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    if !next.is_null() {
        return Some(next.addr());
    }
    let name = name.to_str().ok()?;
    let definition = |library: &Library| library.find(name).filter(|&address| !is_own(address));
    let caller = Library::containing(caller);
    if let Some(address) = caller.as_ref().and_then(definition) {
        return Some(address);
    }
    // A plugin's entry point ends in a jump to us, so the caller is whoever loaded it. That is the best plugin on the
    // caller's ggml; others may still be loaded from when they were scored.
    let own_ggml = caller.and_then(|caller| caller.find("ggml_init"));
    let fits = |library: &Library| library.find("ggml_init").is_some_and(|ggml| own_ggml.is_none_or(|own| own == ggml));
    let libraries = Library::all().filter(fits);
    let candidates = libraries.filter_map(|library| Some((definition(&library)?, library.score())));
    candidates.max_by_key(|&(_, score)| score).map(|(address, _)| address)
}
