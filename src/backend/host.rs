//! Buffers in the host's memory.
//!
//! The context of each is the address of its memory. Plugins rely on that: they make pinned buffers by replacing the type
//! and the `free_buffer` slot of a mapped one.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use super::vtable::{BufferSlots, BufferTypeObject, BufferTypeSlots};
use super::{Buffer, BufferPtr, BufferType, OwnedBuffer};
use crate::error::Result;
use crate::failure::or_log;
use crate::sys::memory::Region;
use crate::tensor::TensorRef;

/// The alignment of tensors, which is also that of the data in a GGUF file.
pub const ALIGNMENT: usize = 32;

/// Memory that the library allocates.
pub fn buffer_type() -> BufferType {
    static TYPE: LazyLock<BufferType> = LazyLock::new(|| named_type(c"CPU"));
    *TYPE
}

fn mapped_type() -> BufferType {
    static TYPE: LazyLock<BufferType> = LazyLock::new(|| named_type(c"CPU_Mapped"));
    *TYPE
}

fn named_type(name: &'static CStr) -> BufferType {
    let iface = BufferTypeSlots {
        get_name: Some(get_name),
        alloc_buffer: Some(alloc_buffer),
        get_alignment: Some(get_alignment),
        is_host: Some(is_host),
        ..Default::default()
    };
    // SAFETY: `get_name` finds its text in the context, and the other slots ignore it.
    unsafe { BufferType::new(BufferTypeObject { iface, device: None, context: name.as_ptr().cast_mut().cast() }) }
}

/// The slots of a buffer that owns its memory and stores tensors as they are.
pub fn slots() -> BufferSlots {
    BufferSlots {
        free_buffer: Some(free_buffer),
        get_base: Some(get_base),
        memset_tensor: Some(memset_tensor),
        set_tensor: Some(set_tensor),
        get_tensor: Some(get_tensor),
        cpy_tensor: Some(cpy_tensor),
        clear: Some(clear),
        ..Default::default()
    }
}

/// A buffer of type `buft` over `size` new bytes.
///
/// # Safety
/// `iface` is [`slots`], or differs only by functions that suit such a buffer.
pub unsafe fn allocate(buft: BufferType, iface: BufferSlots, size: usize) -> Result<Buffer> {
    // SAFETY: the caller's promise.
    Ok(unsafe { Buffer::create(buft, iface, Region::new(size)?.into_raw().cast(), size) })
}

/// A buffer over the caller's memory, which it does not free.
///
/// # Safety
/// The `size` bytes at `memory` outlive the buffer.
pub unsafe fn mapped(memory: *mut c_void, size: usize) -> Result<OwnedBuffer> {
    ensure!(!memory.is_null() || size == 0, "the memory for a buffer of {size} bytes is NULL");
    ensure!(memory.addr().is_multiple_of(ALIGNMENT), "a buffer's memory must be aligned to {ALIGNMENT}: {memory:p}");
    let iface = BufferSlots { free_buffer: None, ..slots() };
    // SAFETY: the context is the memory, and the buffer is new.
    Ok(unsafe { OwnedBuffer::new(Buffer::create(mapped_type(), iface, memory, size)) })
}

extern "C-unwind" fn get_name(buft: BufferType) -> *const c_char {
    buft.context().cast()
}

extern "C-unwind" fn alloc_buffer(buft: BufferType, size: usize) -> BufferPtr {
    // SAFETY: these are the plain slots.
    or_log(|| unsafe { allocate(buft, slots(), size) }.map(Some))
}

extern "C-unwind" fn get_alignment(_: BufferType) -> usize {
    ALIGNMENT
}

extern "C-unwind" fn is_host(_: BufferType) -> bool {
    true
}

unsafe extern "C-unwind" fn free_buffer(buffer: Buffer) {
    // SAFETY: the memory came from `Region::into_raw`.
    unsafe { Region::free_raw(buffer.context().cast()) }
}

extern "C-unwind" fn get_base(buffer: Buffer) -> *mut c_void {
    buffer.context()
}

unsafe extern "C-unwind" fn clear(buffer: Buffer, value: u8) {
    // SAFETY: the buffer has this many bytes.
    unsafe { buffer.context().cast::<u8>().write_bytes(value, buffer.size()) }
}

unsafe extern "C-unwind" fn memset_tensor(_: Buffer, tensor: TensorRef, value: u8, offset: usize, size: usize) {
    // SAFETY: the caller has checked the range.
    unsafe { tensor.data().add(offset).write_bytes(value, size) }
}

unsafe extern "C-unwind" fn set_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the caller has checked the range. The two may overlap.
    unsafe { tensor.data().add(offset).copy_from(data.cast(), size) }
}

unsafe extern "C-unwind" fn get_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: as above.
    unsafe { tensor.data().add(offset).copy_to(data.cast(), size) }
}

unsafe extern "C-unwind" fn cpy_tensor(_: Buffer, source: TensorRef, target: TensorRef) -> bool {
    let readable = Buffer::of(source).is_none_or(Buffer::is_host);
    if readable {
        // SAFETY: both have memory and the same layout.
        unsafe { target.data().copy_from(source.data(), source.nbytes()) }
    }
    readable
}
