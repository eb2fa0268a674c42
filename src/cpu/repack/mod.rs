//! The buffer type in which quantized weights have their rows interleaved for the tuned kernels.
//!
//! It is no host buffer, so loaders fill it through `set_tensor`. Tensors that cannot be interleaved are stored as they are.

mod budget;
mod policy;

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::LazyLock;

use super::execute::last_threads;
use crate::backend::vtable::{BufferSlots, BufferTypeObject, BufferTypeSlots};
use crate::backend::{Buffer, BufferPtr, BufferType, Usage, host};
use crate::error::Result;
use crate::failure::{RawStatus, Status, or_abort, or_log};
use crate::kernel::matmul::{IntegerEngine, MAX_DEPTH, STRIP, Strips};
use crate::kernel::team::Pool;
use crate::kernel::{Exec, cut};
use crate::simd::Level;
use crate::sys::memory::ALIGNMENT;
use crate::sys::{numa, threads};
use crate::tensor::{Op, TensorRef};

/// A program loads its weights before it names a thread count. Repacking then takes its CPUs, up to this many: it is
/// bound by memory, and each thread's stack counts against the limit on data.
const MOST_LOADING_THREADS: usize = 16;

pub fn buffer_type() -> BufferType {
    static TYPE: LazyLock<BufferType> = LazyLock::new(|| {
        let iface = BufferTypeSlots {
            get_name: Some(get_name),
            alloc_buffer: Some(alloc_buffer),
            get_alignment: Some(get_alignment),
            ..Default::default()
        };
        // SAFETY: the slots use no context.
        unsafe { BufferType::new(BufferTypeObject { iface, device: Some(super::device()), context: null_mut() }) }
    });
    *TYPE
}

/// Whether `node` may use this buffer type. Any op can read a weight that lies here, but a loader that asks where to put
/// one is told yes only for a matrix product, if the [`policy`] wants it, and while there is memory for it.
pub fn suits(node: TensorRef) -> bool {
    let buffer_here = |tensor: TensorRef| Buffer::of(tensor).filter(|buffer| buffer.buffer_type() == buffer_type());
    // A model that is only being measured has no data, but its buffers are marked as weights.
    let is_being_asked_about = |source: TensorRef| {
        buffer_here(source).is_some_and(|buffer| source.base().data().is_null() && buffer.usage() != Usage::Weights)
    };
    let weights = node.src(0).filter(|&weights| {
        matches!(node.op(), Op::MulMat | Op::MulMatId)
            && engine(weights.base()).is_some()
            && Strips::are_whole_in(weights)
    });
    buffer_here(node).is_none()
        && !node.sources().skip(weights.is_some().into()).any(is_being_asked_about)
        && weights
            .filter(|&weights| is_being_asked_about(weights))
            .is_none_or(|weights| policy::is_wanted(node.op(), weights) && budget::has_room_for(weights.base()))
}

/// The kernels for a tensor that can be interleaved.
fn engine(tensor: TensorRef) -> Option<IntegerEngine> {
    let layout = tensor.layout();
    let whole_strips = layout.is_contiguous() && !layout.is_empty() && layout.shape[1].is_multiple_of(STRIP);
    IntegerEngine::new(layout.dtype, Level::active()).filter(|_| whole_strips && layout.shape[0] <= MAX_DEPTH)
}

extern "C-unwind" fn get_name(_: BufferType) -> *const c_char {
    c"CPU_REPACK".as_ptr()
}

extern "C-unwind" fn get_alignment(_: BufferType) -> usize {
    ALIGNMENT
}

extern "C-unwind" fn alloc_buffer(buft: BufferType, size: usize) -> BufferPtr {
    let iface = BufferSlots {
        init_tensor: Some(init_tensor),
        memset_tensor: None,
        set_tensor: Some(set_tensor),
        get_tensor: Some(get_tensor),
        cpy_tensor: None,
        ..host::slots()
    };
    budget::settle();
    // SAFETY: these slots only change the order of a tensor's bytes.
    or_log(|| unsafe { host::allocate(buft, iface, size) }.map(Some))
}

extern "C-unwind" fn init_tensor(_: Buffer, tensor: TensorRef) -> RawStatus {
    let interleaved = tensor.view_src().is_none() && engine(tensor).is_some();
    // SAFETY: this buffer keeps nothing else in the field.
    unsafe { tensor.set_extra(if interleaved { Strips::mark() } else { null_mut() }) };
    Status::Success.into()
}

/// Touches no bytes but these, so that several threads may load parts of one tensor.
///
/// # Safety
/// The tensor has memory, the bytes lie inside it, and nothing else uses them meanwhile.
unsafe fn write(tensor: TensorRef, offset: usize, bytes: &[u8]) -> Result<()> {
    let base = tensor.base();
    let Some(engine) = engine(base).filter(|_| Strips::holds(base)) else {
        // SAFETY: the caller's promise.
        unsafe { tensor.data().add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
        return Ok(());
    };
    let ((strips, own_offset), row_bytes) = (Strips::of(tensor), base.strides()[1]);
    let (start, strip_bytes) = (own_offset + offset, STRIP * row_bytes);
    let (head, rest) = bytes.split_at(bytes.len().min(start.next_multiple_of(strip_bytes) - start));
    let (whole, tail) = rest.split_at(rest.len() - rest.len() % strip_bytes);
    // SAFETY: the caller's promise. A whole strip is stored where its rows would be.
    let stored = unsafe {
        strips.write(start, head);
        strips.write(start + bytes.len() - tail.len(), tail);
        std::slice::from_raw_parts_mut(base.data().add(start + head.len()), whole.len())
    };
    let (first, nodes) = ((start + head.len()) / strip_bytes, threads::numa_nodes());
    let written = first..first + whole.len() / strip_bytes;
    let addresses = |strips: Range<usize>| {
        base.data().addr() + strips.start * strip_bytes..base.data().addr() + strips.end * strip_bytes
    };
    let parts = cut::node_parts(written.clone(), base.shape()[1] / STRIP, nodes.len());
    numa::placing(addresses(written), parts.map(|(strips, node)| (addresses(strips), nodes[node])), || {
        let exec = Exec::new(Pool::shared(), last_threads().unwrap_or(MOST_LOADING_THREADS), false);
        exec.workers.for_chunks(stored, strip_bytes, strip_bytes / 16, |first, part| {
            engine.interleave_rows(row_bytes, &whole[first * strip_bytes..][..part.len()], part);
            Ok(())
        })
    })
}

unsafe extern "C-unwind" fn set_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the caller has checked the range, and passes that many bytes.
    or_abort(|| unsafe { write(tensor, offset, std::slice::from_raw_parts(data.cast(), size)) })
}

unsafe extern "C-unwind" fn get_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    let (strips, own_offset) = Strips::of(tensor);
    // SAFETY: as above.
    unsafe {
        match Strips::holds(tensor) {
            true => strips.read(own_offset + offset, std::slice::from_raw_parts_mut(data.cast(), size)),
            false => tensor.data().add(offset).copy_to(data.cast(), size),
        }
    }
}
