//! Where tensors are kept and computed.

use std::ffi::CString;
use std::fmt;
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;
use crate::kernel::team::{MAX_THREADS, usable_threads};
use crate::sys::machine::performance_cores;
use crate::{backend, cpu, registry};

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Sets the threads of every later computation in the process. 0 means the default: one for each processor that the
/// process may use, or on a Mac for each performance core. Results have the same bits at any count.
pub fn set_threads(count: usize) {
    THREADS.store(count, Ordering::Relaxed);
}

/// The most threads that a computation uses.
pub fn threads() -> usize {
    chosen_threads().unwrap_or_else(usable_threads).min(MAX_THREADS)
}

/// The count to ask the core for. It reduces that to the caller's processors, and faster than [`threads`] would.
pub(super) fn wanted_threads() -> usize {
    chosen_threads().unwrap_or(MAX_THREADS).min(MAX_THREADS)
}

fn chosen_threads() -> Option<usize> {
    NonZero::new(THREADS.load(Ordering::Relaxed)).map(NonZero::get).or_else(performance_cores)
}

/// The CPU, or a device of one of upstream's plugins.
///
/// Work goes to the device that holds its weights: see [`Tensor::to`](super::Tensor::to) and
/// [`LoadOptions::device`](super::LoadOptions::device). What that device lacks runs on the CPU, and results come back to
/// the CPU's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(pub(crate) backend::Device);

impl Device {
    /// Our own backend, which is always there.
    pub fn cpu() -> Self {
        Self(cpu::device())
    }

    /// The CPU and the devices of the plugins that are loaded.
    pub fn all() -> Vec<Self> {
        registry::devices().into_iter().map(Self).collect()
    }

    /// The device with a name such as `"CPU"` or `"Vulkan0"`, in any case.
    pub fn named(name: &str) -> Result<Self> {
        let found = CString::new(name).ok().and_then(|name| registry::device_named(&name));
        found.map(Self).ok_or_else(|| error!("there is no device {name:?} among {:?}", Self::all()))
    }

    /// Loads the plugins in `folder`, such as `libggml-vulkan.so`.
    ///
    /// # Safety
    /// The files are plugins for ggml 1.0, whose code runs in this process.
    pub unsafe fn load_plugins(folder: impl AsRef<Path>) {
        // SAFETY: the caller's promise.
        unsafe { registry::load_all(Some(folder.as_ref())) }
    }
}

/// The device's name.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
