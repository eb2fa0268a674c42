//! Devices, and the registrations that list them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::handle::text;
use super::vtable::{DeviceObject, RegistrationObject};
use super::{BackendPtr, BufferPtr, BufferType, BufferTypePtr};
use crate::error::Result;
use crate::raw::Raw;
use crate::tensor::TensorRef;

/// The version of the plugin interface.
pub const API_VERSION: c_int = 3;

/// What kind of hardware a device is.
///
/// C: enum ggml_backend_dev_type in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceType {
    Cpu,
    /// A GPU with memory of its own.
    Gpu,
    /// A GPU that shares the host's memory.
    Igpu,
    /// A helper beside the CPU, such as a BLAS library.
    Accel,
    /// Several devices that share each tensor between them.
    Meta,
}
c_enum!(DeviceType, "device type", [Cpu, Gpu, Igpu, Accel, Meta]);

/// C: enum ggml_backend_dev_type
pub type RawDeviceType = Raw<DeviceType>;

/// What a device can do.
///
/// C: struct ggml_backend_dev_caps in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceCaps {
    /// Its backends queue work and return early.
    pub r#async: bool,
    /// It has a type of pinned host memory.
    pub host_buffer: bool,
    /// It can make a buffer over the caller's memory.
    pub buffer_from_host_ptr: bool,
    /// It has events.
    pub events: bool,
    /// Its weights may be loaded from a mapped file.
    pub mmap_support: bool,
}

/// Everything that a device says about itself.
///
/// C: struct ggml_backend_dev_props in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DeviceProps {
    pub name: *const c_char,
    pub description: *const c_char,
    /// In bytes.
    pub memory_free: usize,
    pub memory_total: usize,
    pub r#type: RawDeviceType,
    /// The PCI address, as in "0000:c1:00.0", or NULL.
    pub device_id: *const c_char,
    pub caps: DeviceCaps,
}

/// One entry of the list that `ggml_backend_get_features_t` returns. A NULL name ends the list.
///
/// C: struct ggml_backend_feature in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BackendFeature {
    pub name: *const c_char,
    pub value: *const c_char,
}

// SAFETY: a feature points to text that never changes.
unsafe impl Send for BackendFeature {}
// SAFETY: as above.
unsafe impl Sync for BackendFeature {}

handle!(
    /// A piece of hardware.
    Device(DeviceObject),
    "device"
);
named!(Device);

/// C: ggml_backend_dev_t
pub type DevicePtr = Option<Device>;

impl Device {
    pub fn description(self) -> &'static CStr {
        text(optional!(self.get_description()))
    }

    /// The free bytes and the total; zeros if the device does not say.
    pub fn memory(self) -> (usize, usize) {
        let (mut free, mut total) = (0, 0);
        optional!(self.get_memory(&raw mut free, &raw mut total));
        (free, total)
    }

    pub fn kind(self) -> Result<DeviceType> {
        required!(self.get_type())?.get()
    }

    pub fn props(self) -> Result<DeviceProps> {
        let mut props = DeviceProps {
            name: null(),
            description: null(),
            memory_free: 0,
            memory_total: 0,
            r#type: DeviceType::Cpu.into(),
            device_id: null(),
            caps: DeviceCaps::default(),
        };
        required!(self.get_props(&raw mut props))?;
        Ok(props)
    }

    pub fn registration(self) -> RegistrationPtr {
        field!(self.reg)
    }

    /// A new backend, which the caller frees; `None` if the device fails to start one.
    pub fn init(self, params: Option<&CStr>) -> Result<BackendPtr> {
        required!(self.init_backend(params.map_or(null(), CStr::as_ptr)))
    }

    /// The memory that the device prefers.
    pub fn buffer_type(self) -> Result<BufferType> {
        required!(self.get_buffer_type())?.ok_or_else(|| error!(Unsupported: "the device {self} has no buffer type"))
    }

    /// Host memory that the device reaches quickly.
    pub fn host_buffer_type(self) -> BufferTypePtr {
        optional!(self.get_host_buffer_type()).flatten()
    }

    /// # Safety
    /// The `size` bytes at `memory` outlive the buffer.
    pub unsafe fn buffer_from_host(self, memory: *mut c_void, size: usize, largest_tensor: usize) -> Result<BufferPtr> {
        required!(self.buffer_from_host_ptr(memory, size, largest_tensor))
    }

    pub fn supports_op(self, node: TensorRef) -> bool {
        optional!(self.supports_op(node)).unwrap_or(false)
    }

    pub fn supports_buffer_type(self, buft: BufferType) -> bool {
        optional!(self.supports_buft(buft)).unwrap_or(false)
    }

    /// Whether `node` is worth running here although its weights must be copied over.
    pub fn wants_offload(self, node: TensorRef) -> bool {
        optional!(self.offload_op(node)).unwrap_or(false)
    }
}

handle!(
    /// A family of devices, such as those of one plugin.
    Registration(RegistrationObject),
    "backend registration"
);
named!(Registration);

/// C: ggml_backend_reg_t
pub type RegistrationPtr = Option<Registration>;

impl Registration {
    /// The only field that is in the same place in every version.
    pub fn api_version(self) -> c_int {
        field!(self.api_version)
    }

    pub fn device_count(self) -> usize {
        optional!(self.get_device_count()).unwrap_or(0)
    }

    pub fn device(self, index: usize) -> Result<DevicePtr> {
        let count = self.device_count();
        ensure!(index < count, OutOfRange: "{self} has {count} devices, so there is no device {index}");
        required!(self.get_device(index))
    }

    /// The address of one of the family's extra functions, or null.
    pub fn proc_address(self, name: &CStr) -> *mut c_void {
        optional!(self.get_proc_address(name.as_ptr())).unwrap_or(null_mut())
    }
}
