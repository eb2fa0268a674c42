//! The process's lists of backend registrations and devices. The CPU is on them from the start, and the
//! plugins that belong to the program join it when the lists are first read.

mod plugins;

use std::ffi::CStr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use plugins::{load, load_all};

use crate::backend::{API_VERSION, Device, DeviceType, Registration};
use crate::cpu;
use crate::error::Result;
use crate::sys::library::Library;

struct Lists {
    /// Each with the library that it came from.
    registrations: Vec<(Registration, Option<Library>)>,
    devices: Vec<Device>,
}

/// No slot is ever called while this is held.
fn lists() -> MutexGuard<'static, Lists> {
    static LISTS: LazyLock<Mutex<Lists>> = LazyLock::new(|| {
        Mutex::new(Lists { registrations: vec![(cpu::registration(), None)], devices: vec![cpu::device()] })
    });
    crate::old_ggml::refuse_its_programs();
    LISTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where new entries go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// Where a build with the backend linked in would have it: clients take the first device that suits them.
    BeforeCpu,
    Last,
}

pub fn registrations() -> Vec<Registration> {
    plugins::load_own_once();
    lists().registrations.iter().map(|(registration, _)| *registration).collect()
}

pub fn devices() -> Vec<Device> {
    plugins::load_own_once();
    lists().devices.clone()
}

pub fn registration_at(index: usize) -> Result<Registration> {
    nth(&registrations(), index, "backend registrations")
}

pub fn device_at(index: usize) -> Result<Device> {
    nth(&devices(), index, "devices")
}

fn nth<T: Copy>(list: &[T], index: usize, items: &str) -> Result<T> {
    list.get(index).copied().ok_or_else(|| error!(OutOfRange: "index {index} is past the {} {items}", list.len()))
}

/// Case is ignored.
pub fn registration_named(name: &CStr) -> Option<Registration> {
    registrations().into_iter().find(|found| found.name().to_bytes().eq_ignore_ascii_case(name.to_bytes()))
}

/// Case is ignored.
pub fn device_named(name: &CStr) -> Option<Device> {
    devices().into_iter().find(|found| found.name().to_bytes().eq_ignore_ascii_case(name.to_bytes()))
}

pub fn device_of_type(kind: DeviceType) -> Option<Device> {
    devices().into_iter().find(|device| device.kind().is_ok_and(|own| own == kind))
}

pub fn best_device() -> Option<Device> {
    [DeviceType::Gpu, DeviceType::Igpu, DeviceType::Cpu].into_iter().find_map(device_of_type)
}

/// Lists `registration` and its devices, unless it is listed already.
pub fn register(registration: Registration) -> Result<()> {
    add(registration, None, Position::Last).map(drop)
}

pub fn register_device(device: Device) {
    let mut lists = lists();
    if !lists.devices.contains(&device) {
        lists.devices.push(device);
    }
}

/// Returns whether the registration is new.
fn add(registration: Registration, library: Option<Library>, position: Position) -> Result<bool> {
    let version = registration.api_version();
    ensure!(
        version == API_VERSION,
        Unsupported: "incompatible API version: the backend was built for version {version}, and this library has version {API_VERSION}"
    );
    let own: Vec<_> =
        (0..registration.device_count()).map(|index| registration.device(index)).collect::<Result<_>>()?;
    let (cpu_registration, cpu_device) = (cpu::registration(), cpu::device());
    let mut lists = lists();
    if lists.registrations.iter().any(|(listed, _)| *listed == registration) {
        return Ok(false);
    }
    let place = |cpu: Option<usize>, len| cpu.filter(|_| position == Position::BeforeCpu).unwrap_or(len);
    let at = place(
        lists.registrations.iter().position(|(listed, _)| *listed == cpu_registration),
        lists.registrations.len(),
    );
    lists.registrations.insert(at, (registration, library));
    for device in own.into_iter().flatten() {
        if !lists.devices.contains(&device) {
            let at = place(lists.devices.iter().position(|&listed| listed == cpu_device), lists.devices.len());
            lists.devices.insert(at, device);
        }
    }
    Ok(true)
}

/// Takes `registration` and its devices off the lists, and closes its library.
///
/// # Safety
/// Nothing that the library made is used again.
pub unsafe fn unregister(registration: Registration) {
    let mut lists = lists();
    let Some(index) = lists.registrations.iter().position(|(listed, _)| *listed == registration) else { return };
    lists.devices.retain(|device| device.registration() != Some(registration));
    let removed = lists.registrations.remove(index);
    // Closing a library runs its destructors, which may call back.
    drop(lists);
    drop(removed);
}
