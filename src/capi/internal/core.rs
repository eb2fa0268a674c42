//! The services of the core that plugins import.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::backend;
use crate::capi::args::array;
use crate::failure::{or_abort, or_log};
use crate::graph::ConstGraphPtr;
use crate::log::{self, RawLevel};
use crate::sys::lock::ManualLock;
use crate::sys::memory::Region;
use crate::tensor::RawOp;

static CRITICAL_SECTION: ManualLock = ManualLock::new();

/// Allocates `size` bytes aligned to 64. Returns NULL for a size of 0, and with a log message when memory is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_aligned_malloc(size: usize) -> *mut c_void {
    or_log(|| Ok(if size == 0 { std::ptr::null_mut() } else { Region::new(size)?.into_raw().cast() }))
}

/// Frees what `ggml_aligned_malloc` returned. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_aligned_free(ptr: *mut c_void, _size: usize) {
    // SAFETY: the caller's pointer is null or a region's.
    unsafe { Region::free_raw(ptr.cast()) }
}

/// Takes the process-wide lock that plugins hold while they set up. It is not recursive.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_critical_section_start() {
    CRITICAL_SECTION.acquire()
}

/// Releases the lock of `ggml_critical_section_start`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_critical_section_end() {
    CRITICAL_SECTION.release()
}

/// Prints `text` to standard error, whatever its level.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_callback_default(
    _level: RawLevel,
    text: *const c_char,
    _user_data: *mut c_void,
) {
    if !text.is_null() {
        // SAFETY: the text is a string.
        log::print(unsafe { CStr::from_ptr(text) });
    }
}

/// Whether the graph allocator may give this op's result the memory of a source.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_can_inplace(op: RawOp) -> bool {
    op.get().is_ok_and(|op| crate::ops::def(op).in_place)
}

/// Whether the `count` nodes at `node_idxs` have `ops`, and only those at `outputs` are needed outside them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_can_fuse_subgraph_ext(
    cgraph: ConstGraphPtr,
    node_idxs: *const c_int,
    count: c_int,
    ops: *const RawOp,
    outputs: *const c_int,
    num_outputs: c_int,
) -> bool {
    // SAFETY: each array has the stated length.
    or_abort(|| unsafe {
        let (members, ops) = (array(node_idxs, count, "array of nodes")?, array(ops, count, "array of ops")?);
        let outputs = array(outputs, num_outputs, "array of outputs")?;
        Ok(cgraph.get()?.is_closed_subgraph(members, ops, outputs, backend::is_constant))
    })
}
