//! A block of a device's memory, and the placing of tensors in it.

use std::ffi::c_void;
use std::fmt;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use super::BufferType;
use super::handle::status;
use super::vtable::{BufferObject, BufferSlots};
use crate::error::Result;
use crate::failure::Status;
use crate::raw::Raw;
use crate::tensor::TensorRef;

/// What a buffer holds, which guides the scheduler.
///
/// C: enum ggml_backend_buffer_usage in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Any = 0,
    /// Ops that read these tensors run on the buffer's device if they can.
    Weights = 1,
    /// A graph allocator reuses this memory from node to node.
    Compute = 2,
}
c_enum!(Usage, "buffer usage", [Any, Weights, Compute]);

/// C: enum ggml_backend_buffer_usage
pub type RawUsage = Raw<Usage>;

handle!(
    /// A block of memory.
    Buffer(BufferObject),
    "buffer"
);

/// C: ggml_backend_buffer_t
pub type BufferPtr = Option<Buffer>;

impl Buffer {
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn create(buft: BufferType, iface: BufferSlots, context: *mut c_void, size: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(BufferObject { iface, buft, context, size, usage: Usage::Any.into() }) }
    }

    /// The buffer that holds the memory of `tensor`: for a view, that of its base.
    #[inline]
    pub fn of(tensor: TensorRef) -> Option<Self> {
        Self::attached_to(tensor.base())
    }

    /// The tensor's own `buffer` field, which for a view stays null until [`init_view`].
    #[inline]
    pub fn attached_to(tensor: TensorRef) -> Option<Self> {
        NonNull::new(tensor.buffer().cast()).map(Self)
    }

    pub fn buffer_type(self) -> BufferType {
        field!(self.buft)
    }

    pub fn size(self) -> usize {
        field!(self.size)
    }

    pub fn is_host(self) -> bool {
        self.buffer_type().is_host()
    }

    /// The address that offsets count from. Null for an empty buffer and for one made of others.
    pub fn base(self) -> *mut u8 {
        if self.size() == 0 { null_mut() } else { optional!(self.get_base()).unwrap_or(null_mut()).cast() }
    }

    pub fn usage(self) -> Usage {
        field!(self.usage).get().unwrap_or(Usage::Any)
    }

    pub fn set_usage(self, usage: Usage) {
        field!(self.usage = usage.into());
        self.parts().into_iter().flatten().for_each(|part| part.set_usage(usage));
        super::meta::member_buffers(&self).for_each(|part| part.set_usage(usage));
    }

    pub fn clear(self, value: u8) -> Result<()> {
        if self.size() == 0 { Ok(()) } else { required!(self.clear(value)) }
    }

    /// Drops whatever the buffer keeps for the tensors that were placed in it.
    pub fn reset(self) {
        optional!(self.reset());
    }

    /// Lets the buffer set up a tensor that has just been given its address.
    pub fn init_tensor(self, tensor: TensorRef) -> Status {
        optional!(self.init_tensor(tensor)).map_or(Status::Success, status)
    }

    /// Makes the bytes from `offset` the memory of `tensor`, which must have none.
    pub fn place(self, tensor: TensorRef, offset: usize) -> Result<()> {
        ensure!(tensor.view_src().is_none(), "{tensor} is a view, so it takes no memory of its own");
        ensure!(tensor.data().is_null(), "{tensor} already has memory");
        let (needed, size, base) = (self.buffer_type().alloc_size(tensor), self.size(), self.base());
        ensure!(
            offset.checked_add(needed).is_some_and(|end| end <= size),
            OutOfRange: "not enough space in the buffer: {tensor} needs {needed} bytes from offset {offset}, and the {self} buffer has {size}"
        );
        ensure!(!base.is_null() || size == 0, "the {self} buffer has no base address, so it cannot take {tensor}");
        // SAFETY: the tensor lies inside the buffer.
        unsafe { self.attach(tensor, base.wrapping_add(offset)) }
    }

    /// [`Self::place`] by address.
    pub fn place_at(self, tensor: TensorRef, address: *mut u8) -> Result<()> {
        let base = self.base();
        match address.addr().checked_sub(base.addr()) {
            Some(offset) => self.place(tensor, offset),
            None => bail!(OutOfRange: "the address {address:p} for {tensor} lies before the buffer's base, {base:p}"),
        }
    }

    /// # Safety
    /// This buffer holds the tensor's whole span at `data`.
    unsafe fn attach(self, tensor: TensorRef, data: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (tensor.set_buffer(self.as_ptr().cast()), tensor.set_data(data)) };
        match self.init_tensor(tensor) {
            Status::Success => Ok(()),
            // A buffer's set-up fails when its device has no room for the tensor's extras.
            status => bail!(OutOfMemory: "the {self} buffer failed to set up {tensor}, with status {}", status as i32),
        }
    }

    /// # Safety
    /// Neither the buffer nor its tensors' data is used again.
    pub unsafe fn free(self) {
        optional!(self.free_buffer());
        // SAFETY: every buffer is made by `create`, and the caller gives this one up.
        unsafe { self.deallocate() }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.buffer_type().fmt(f)
    }
}

/// Whether someone has decided where the memory of `tensor` is. A buffer without data counts: that is how a client
/// measures a model that it has not loaded.
#[inline]
pub fn is_placed(tensor: TensorRef) -> bool {
    !tensor.data().is_null() || !tensor.buffer().is_null()
}

/// Gives a view the buffer and the address that follow from its base.
pub fn init_view(view: TensorRef) -> Result<()> {
    let base = view.view_src().ok_or_else(|| error!("{view} is not a view"))?;
    let buffer = Buffer::attached_to(base).ok_or_else(|| error!("{view} is a view of {base}, which has no buffer"))?;
    let data = if base.data().is_null() { null_mut() } else { base.data().wrapping_add(view.view_offset()) };
    // SAFETY: a view lies inside its base.
    unsafe { buffer.attach(view, data) }
}

/// A buffer that is freed when this is dropped.
#[derive(Debug)]
pub struct OwnedBuffer(Buffer);

impl OwnedBuffer {
    /// # Safety
    /// Nobody else will free `buffer`.
    pub unsafe fn new(buffer: Buffer) -> Self {
        Self(buffer)
    }

    /// Hands the buffer over to C.
    pub fn release(self) -> Buffer {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Deref for OwnedBuffer {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.0
    }
}

impl Drop for OwnedBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { self.0.free() }
    }
}
