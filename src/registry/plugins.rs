//! Finds and loads backends that are shared libraries.

use std::cell::Cell;
use std::env;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use super::{Position, add};
use crate::backend::{Registration, RegistrationPtr};
use crate::cpu;
use crate::error::{ErrorKind, Result};
use crate::log::{self, Level};
use crate::old_ggml;
use crate::sys::library::{Library, NAME_ENDINGS, own_directory};

/// Names one more plugin to load.
const PATH_VARIABLE: &str = "GGML_BACKEND_PATH";

/// The families that a scan looks for, in order. The CPU is not among them: it is built in.
const FAMILIES: &[&str] = &[
    "blas", "zendnn", "zdnn", "cann", "cuda", "hip", "metal", "rpc", "sycl", "vulkan", "virtgpu", "opencl", "hexagon",
    "musa", "openvino", "webgpu", "et",
];

/// The `rpc.so.1` of `libggml-rpc.so.1`, or the `rpc.dll` of `ggml-rpc.dll`.
fn own_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.strip_prefix(env::consts::DLL_PREFIX)?.strip_prefix("ggml-")
}

/// The `rpc` of `libggml-rpc.so.1`, or the `cpu` of `libggml-cpu-haswell.so`.
fn family_of(path: &Path) -> Option<&str> {
    own_name(path)?.split(['-', '.']).next()
}

/// The function that returns the registration in a build that was meant to be linked, not loaded.
fn linked_entry(family: &str) -> String {
    let name = match family {
        "vulkan" => "vk",
        "hip" | "musa" => "cuda",
        other => other,
    };
    format!("ggml_backend_{name}_reg")
}

/// Loads the plugin at `path` and registers it. A CPU plugin is not loaded: the built-in one stands for it.
///
/// # Safety
/// The file is a backend plugin, whose code runs.
pub unsafe fn load(path: &Path) -> Result<Registration> {
    if family_of(path) == Some("cpu") && (path.exists() || path.parent() == Some(Path::new(""))) {
        log::line(Level::Info, format_args!("load_backend: the built-in CPU backend stands for {}", path.display()));
        return super::register(cpu::registration()).map(|()| cpu::registration());
    }
    // SAFETY: the caller's promise.
    unsafe { load_at(path, Position::Last) }
}

/// # Safety
/// As for [`load`].
unsafe fn load_at(path: &Path, position: Position) -> Result<Registration> {
    let attempt = || {
        // SAFETY: the caller's promise, and these are the signatures that the plugin interface gives the names.
        let (registration, library) = unsafe {
            old_ggml::refuse_plugin(path)?;
            let library = Library::open(path)?;
            ensure!(library.call::<c_int>("ggml_backend_score") != Some(0), Io: "it cannot run on this system");
            let linked = family_of(path).into_iter().chain(FAMILIES.iter().copied()).map(linked_entry);
            let mut entries = ["ggml_backend_init".to_owned()].into_iter().chain(linked);
            (entries.find_map(|entry| library.call::<RegistrationPtr>(&entry)), library)
        };
        let registration = registration.ok_or_else(|| error!(BadFile: "it has no ggml_backend_init function"))?;
        let registration = registration.ok_or_else(|| error!(Io: "it failed to start"))?;
        if add(registration, Some(library), position)? {
            log::line(Level::Info, format_args!("load_backend: loaded {registration} backend from {}", path.display()));
        }
        Ok(registration)
    };
    attempt().map_err(|error: crate::error::Error| error.context(format_args!("failed to load {}", path.display())))
}

/// Loads the best plugin of each family from `directory`, or else from the directories of the executable, this
/// library and the process; then the one that `GGML_BACKEND_PATH` names. Failures are logged.
///
/// # Safety
/// The files of those names are backend plugins, whose code runs.
pub unsafe fn load_all(directory: Option<&Path>) {
    let directories = match directory {
        Some(directory) => vec![directory.to_owned()],
        None => program_directories().chain(env::current_dir()).collect(),
    };
    // SAFETY: the caller's promise.
    one_scan_at_a_time(|| unsafe { scan(&directories) });
}

/// Loads the plugins that lie beside the executable or this library, unless the client has asked for a scan.
///
/// Clients either expect their backends to be linked in, or scan only if the registry is empty, which ours never is.
/// The working directory is left out, because nobody asked to run what lies there.
pub(super) fn load_own_once() {
    if !SCANNED.load(Ordering::Acquire) {
        one_scan_at_a_time(|| {
            if !SCANNED.load(Ordering::Acquire) {
                // SAFETY: whoever can put files there, or set the environment, can replace the program too.
                unsafe { scan(&program_directories().collect::<Vec<_>>()) }
            }
        });
    }
}

fn program_directories() -> impl Iterator<Item = PathBuf> {
    let executable = env::current_exe().ok().and_then(|file| file.parent().map(Path::to_owned));
    executable.into_iter().chain(own_directory())
}

static SCANNED: AtomicBool = AtomicBool::new(false);

/// Other threads wait for the scan to end. A plugin or a log callback that reads the registry meanwhile does not.
fn one_scan_at_a_time(scan: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local!(static SCANNING: Cell<bool> = const { Cell::new(false) });
    /// Also ends a scan that a plugin's exception cuts short.
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            SCANNING.set(false);
            SCANNED.store(true, Ordering::Release);
        }
    }
    if !SCANNING.replace(true) {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let _end = End;
        scan();
    }
}

/// # Safety
/// As for [`load_all`].
unsafe fn scan(directories: &[PathBuf]) {
    let files: Vec<_> = directories.iter().flat_map(|directory| plugin_files(directory)).collect();
    let disabled = |family: &str| family == "vulkan" && env::var_os("GGML_DISABLE_VULKAN").is_some();
    for family in FAMILIES.iter().filter(|family| !disabled(family)) {
        // SAFETY: the caller's promise.
        for path in unsafe { candidates(family, &files) } {
            // SAFETY: as above.
            let Err(error) = (unsafe { load_at(path, Position::BeforeCpu) }) else { break };
            // A plugin whose driver is absent is normal. One of the wrong version is a broken installation.
            let level = if error.kind() == ErrorKind::Unsupported { Level::Error } else { Level::Debug };
            log::line(level, format_args!("load_backend: {error}"));
        }
    }
    if let Some(path) = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
        // SAFETY: as above.
        if let Err(error) = unsafe { load(Path::new(&path)) } {
            log::line(Level::Error, format_args!("load_backend: {PATH_VARIABLE}: {error}"));
        }
    }
}

/// The files in `directory` that are named as plugins are, sorted.
fn plugin_files(directory: &Path) -> Vec<PathBuf> {
    let is_plugin = |name: &str| NAME_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths.filter(|path| own_name(path).is_some_and(is_plugin) && path.is_file()).collect();
    files.sort();
    files
}

/// The family's files in the order to try them: its variants by their score on this system, then its plain builds.
///
/// # Safety
/// As for [`load`], for each file.
unsafe fn candidates<'a>(family: &str, files: &'a [PathBuf]) -> Vec<&'a Path> {
    let variant_prefix = format!("{family}-");
    let rank = |path: &'a PathBuf| {
        if !own_name(path)?.starts_with(&variant_prefix) {
            return Some((0, path.as_path()));
        }
        if old_ggml::refuse_plugin(path).is_err() {
            // It must not run, but trying to load it reports the reason.
            return Some((0, path.as_path()));
        }
        // SAFETY: the caller's promise.
        let score = unsafe { Library::open(path).ok()?.call::<c_int>("ggml_backend_score") }?;
        (score > 0).then_some((score, path.as_path()))
    };
    let mut ranked: Vec<_> = files.iter().filter(|path| family_of(path) == Some(family)).filter_map(rank).collect();
    ranked.sort_by_key(|&(score, _)| std::cmp::Reverse(score));
    let mut seen = std::collections::HashSet::new();
    ranked.into_iter().map(|(_, path)| path).filter(|path| seen.insert(path.canonicalize().ok())).collect()
}

#[cfg(test)]
mod tests {
    use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
    use std::process::Command;

    use super::super::{registration_named, registrations, unregister};
    use super::*;

    /// Compiles a plugin without devices, whose registration is returned by `entry`.
    fn plugin(path: PathBuf, name: &str, entry: &str, version: i32, score: i32) -> PathBuf {
        let source = format!(
            "static const char *name(void *reg) {{ return \"{name}\"; }}
             static struct {{ int version; const char *(*slots[5])(void *); }} reg = {{ {version}, {{ name }} }};
             void *{entry}(void) {{ return &reg; }}
             int ggml_backend_score(void) {{ return {score}; }}"
        );
        let source_path = path.with_extension("c");
        std::fs::write(&source_path, source).unwrap();
        assert!(
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&path, &source_path]).status().unwrap().success()
        );
        path
    }

    #[test]
    fn a_scan_takes_the_best_of_each_family_and_refuses_other_versions() {
        let directory = env::temp_dir().join(format!("ggml-rs-plugins-{}", std::process::id()));
        std::fs::create_dir_all(&directory).unwrap();
        let file = |family: &str| directory.join(format!("{DLL_PREFIX}ggml-{family}{DLL_SUFFIX}"));
        plugin(file("blas-slow"), "Slow", "ggml_backend_init", 3, 1);
        plugin(file("blas-fast"), "Fast", "ggml_backend_init", 3, 2);
        plugin(file("vulkan"), "Linked", "ggml_backend_vk_reg", 3, 1);
        let other_cpu = plugin(file("cpu-haswell"), "OtherCpu", "ggml_backend_init", 3, 9);
        let old = plugin(file("rpc"), "Old", "ggml_backend_init", 2, 1);
        let names = || registrations().iter().map(Registration::to_string).collect::<Vec<_>>();

        // SAFETY: the files are the plugins above, and nothing of theirs is used after they are unloaded.
        unsafe {
            load_all(Some(&directory));
            load_all(Some(&directory));
            assert_eq!(load(&other_cpu).unwrap(), cpu::registration());
            let refusal = load(&old).unwrap_err().to_string();
            assert!(refusal.contains("version 2") && refusal.contains("version 3"), "{refusal}");
            assert!(load(&file("absent")).is_err());
            assert_eq!(names(), ["Fast", "Linked", "CPU"]);
            [c"fast", c"LINKED"].into_iter().for_each(|name| unregister(registration_named(name).unwrap()));
        }
        assert_eq!(names(), ["CPU"]);
        std::fs::remove_dir_all(directory).unwrap();
    }
}
