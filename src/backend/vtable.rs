//! The structs of version 3 of the plugin interface. Plugins fill them in and read them, so their layout is ABI.

use std::ffi::{c_char, c_int, c_void};

use super::{
    Backend, BackendGuidPtr, BackendPtr, Buffer, BufferPtr, BufferType, BufferTypePtr, Device, DeviceProps, DevicePtr,
    Event, EventPtr, GraphPlanPtr, RawDeviceType, RawUsage, Registration, RegistrationPtr,
};
use crate::failure::RawStatus;
use crate::graph::GraphRef;
use crate::tensor::TensorRef;

/// A function pointer that may be null.
macro_rules! slot {
    ($($argument:ty),* $(=> $result:ty)?) => { Option<unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?> };
}

/// Takes the tensor, host memory, an offset and a size. A slot that sets the tensor only reads the host memory.
pub type TransferSlot<H> = slot!(H, TensorRef, *mut c_void, usize, usize);
/// As [`TransferSlot`], then a count, the stride in the tensor and the stride in host memory.
pub type Transfer2dSlot<H> = slot!(H, TensorRef, *mut c_void, usize, usize, usize, usize, usize);
/// Takes arrays of tensors, host addresses, offsets and sizes, and their length.
pub type TransferManySlot = slot!(Buffer, *const TensorRef, *const *mut c_void, *const usize, *const usize, usize);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BufferTypeSlots {
    pub get_name: slot!(BufferType => *const c_char),
    pub alloc_buffer: slot!(BufferType, usize => BufferPtr),
    pub alloc_buffer_n: slot!(BufferType, *const TensorRef, c_int => BufferPtr),
    pub get_alignment: slot!(BufferType => usize),
    pub get_max_size: slot!(BufferType => usize),
    pub get_alloc_size: slot!(BufferType, TensorRef => usize),
    pub get_alloc_size_n: slot!(BufferType, *const TensorRef, c_int => usize),
    pub is_host: slot!(BufferType => bool),
}

#[repr(C)]
pub struct BufferTypeObject {
    pub iface: BufferTypeSlots,
    pub device: DevicePtr,
    pub context: *mut c_void,
}

/// C: struct ggml_backend_buffer_i
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BufferSlots {
    pub free_buffer: slot!(Buffer),
    pub get_base: slot!(Buffer => *mut c_void),
    pub init_tensor: slot!(Buffer, TensorRef => RawStatus),
    /// Takes the value, an offset and a size.
    pub memset_tensor: slot!(Buffer, TensorRef, u8, usize, usize),
    pub set_tensor: TransferSlot<Buffer>,
    pub get_tensor: TransferSlot<Buffer>,
    pub set_tensor_2d: Transfer2dSlot<Buffer>,
    pub get_tensor_2d: Transfer2dSlot<Buffer>,
    /// Copies the first tensor to the second, which is in this buffer, or declines.
    pub cpy_tensor: slot!(Buffer, TensorRef, TensorRef => bool),
    pub clear: slot!(Buffer, u8),
    pub reset: slot!(Buffer),
    pub set_tensor_n: TransferManySlot,
    pub get_tensor_n: TransferManySlot,
    /// Makes all of the copies or none.
    pub cpy_tensor_n: slot!(Buffer, *const TensorRef, *const TensorRef, usize => bool),
}

#[repr(C)]
pub struct BufferObject {
    pub iface: BufferSlots,
    pub buft: BufferType,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: RawUsage,
}

/// Lets a backend that reorders nodes keep the first tensor allocated until the second has been computed.
#[repr(C)]
pub struct OptimizeParams {
    pub add_alloc_dep: unsafe extern "C-unwind" fn(*mut c_void, TensorRef, TensorRef),
    pub user_data: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BackendSlots {
    pub get_name: slot!(Backend => *const c_char),
    /// Releases the backend's struct too.
    pub free: slot!(Backend),
    pub set_tensor_async: TransferSlot<Backend>,
    pub get_tensor_async: TransferSlot<Backend>,
    pub set_tensor_2d_async: Transfer2dSlot<Backend>,
    pub get_tensor_2d_async: Transfer2dSlot<Backend>,
    /// Belongs to the second backend, which is the target's.
    pub cpy_tensor_async: slot!(Backend, Backend, TensorRef, TensorRef => bool),
    pub synchronize: slot!(Backend),
    pub graph_plan_create: slot!(Backend, GraphRef => GraphPlanPtr),
    pub graph_plan_free: slot!(Backend, GraphPlanPtr),
    pub graph_plan_update: slot!(Backend, GraphPlanPtr, GraphRef),
    pub graph_plan_compute: slot!(Backend, GraphPlanPtr => RawStatus),
    pub graph_compute: slot!(Backend, GraphRef => RawStatus),
    pub event_record: slot!(Backend, Event),
    pub event_wait: slot!(Backend, Event),
    pub graph_optimize: slot!(Backend, GraphRef, *mut OptimizeParams),
}

#[repr(C)]
pub struct BackendObject {
    pub guid: BackendGuidPtr,
    pub iface: BackendSlots,
    pub device: DevicePtr,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct EventObject {
    pub device: Device,
    pub context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceSlots {
    pub get_name: slot!(Device => *const c_char),
    pub get_description: slot!(Device => *const c_char),
    /// Writes the free bytes and the total.
    pub get_memory: slot!(Device, *mut usize, *mut usize),
    pub get_type: slot!(Device => RawDeviceType),
    pub get_props: slot!(Device, *mut DeviceProps),
    pub init_backend: slot!(Device, *const c_char => BackendPtr),
    pub get_buffer_type: slot!(Device => BufferTypePtr),
    pub get_host_buffer_type: slot!(Device => BufferTypePtr),
    /// Takes the memory, its size and the size of its largest tensor.
    pub buffer_from_host_ptr: slot!(Device, *mut c_void, usize, usize => BufferPtr),
    pub supports_op: slot!(Device, TensorRef => bool),
    pub supports_buft: slot!(Device, BufferType => bool),
    pub offload_op: slot!(Device, TensorRef => bool),
    pub event_new: slot!(Device => EventPtr),
    pub event_free: slot!(Device, Event),
    pub event_synchronize: slot!(Device, Event),
}

#[repr(C)]
pub struct DeviceObject {
    pub iface: DeviceSlots,
    pub reg: RegistrationPtr,
    pub context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RegistrationSlots {
    pub get_name: slot!(Registration => *const c_char),
    pub get_device_count: slot!(Registration => usize),
    pub get_device: slot!(Registration, usize => DevicePtr),
    pub get_proc_address: slot!(Registration, *const c_char => *mut c_void),
}

#[repr(C)]
pub struct RegistrationObject {
    pub api_version: c_int,
    pub iface: RegistrationSlots,
    pub context: *mut c_void,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<BufferTypeObject>() == 80 && size_of::<BufferSlots>() == 112 && size_of::<BufferObject>() == 144);
    assert!(size_of::<BackendObject>() == 152 && size_of::<DeviceObject>() == 136);
    assert!(size_of::<RegistrationObject>() == 48 && size_of::<DeviceProps>() == 56);
};
