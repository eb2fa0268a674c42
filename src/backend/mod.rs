//! Devices, their memory and their streams, as plugins and clients define them: C structs of function pointers
//! ([`vtable`]) behind `Copy` handles. A handle stands for a live object, as a tensor's does.

#[macro_use]
mod handle;

mod batch;
mod buffer;
mod buffer_type;
mod compare;
mod contents;
mod copy;
mod device;
pub mod host;
pub mod meta;
#[cfg(test)]
pub mod mock;
mod multi;
mod stream;
mod tensor_map;
#[cfg(test)]
mod tests;
mod transfer;
pub mod vtable;

pub use batch::{Piece, copy_tensors, transfer_pieces};
pub use buffer::{Buffer, BufferPtr, OwnedBuffer, RawUsage, Usage, init_view, is_placed};
pub use buffer_type::{BufferType, BufferTypePtr, alloc_size_may_expand};
pub use compare::{GraphCopy, compare_backends};
pub use contents::{fill_elements, is_constant, is_on_host, read_element, write_element, zero_elements};
pub use copy::{copy_on_device, copy_tensor};
pub use device::{
    API_VERSION, BackendFeature, Device, DeviceCaps, DeviceProps, DevicePtr, DeviceType, RawDeviceType, Registration,
    RegistrationPtr,
};
pub use handle::{Handle, Required};
pub use stream::{Backend, BackendGuidPtr, BackendPtr, Event, EventPtr, GraphPlanPtr, OwnedEvent};
pub use tensor_map::{TensorMap, reserve_entries};
pub use transfer::{Direction, Span, fill_tensor, read_tensor, transfer, write_tensor};
