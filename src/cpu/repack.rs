//! The buffer type in which quantized weights have their rows interleaved for the tuned kernels.
//!
//! It is no host buffer, so loaders fill it through `set_tensor`. Tensors that cannot be interleaved are stored as they are.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::LazyLock;

use crate::backend::vtable::{BufferSlots, BufferTypeObject, BufferTypeSlots};
use crate::backend::{Buffer, BufferPtr, BufferType, host};
use crate::error::Result;
use crate::failure::{RawStatus, Status, or_abort, or_log};
use crate::kernel::matmul::{IntegerEngine, STRIP, Weights, restore_rows};
use crate::kernel::team::{DEFAULT_THREADS, Pool};
use crate::kernel::{Exec, Scratch};
use crate::simd::Level;
use crate::sys::memory::ALIGNMENT;
use crate::tensor::{Op, TensorRef};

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

/// Whether `node` uses this buffer type only for what it is good at. Loaders place weights by this answer.
pub fn suits(node: TensorRef) -> bool {
    let is_here =
        |tensor: TensorRef| Buffer::of(tensor.base()).is_some_and(|buffer| buffer.buffer_type() == buffer_type());
    let weights = node.src(0).filter(|&weights| {
        matches!(node.op(), Op::MulMat | Op::MulMatId)
            && engine(weights.base()).is_some()
            && Weights::keeps_strips(weights)
    });
    !is_here(node) && node.sources().skip(weights.is_some().into()).all(|source| !is_here(source))
}

/// The kernels for a tensor that can be interleaved.
fn engine(tensor: TensorRef) -> Option<IntegerEngine> {
    let layout = tensor.layout();
    let whole_strips = layout.is_contiguous() && !layout.is_empty() && layout.shape[1].is_multiple_of(STRIP);
    IntegerEngine::new(layout.dtype, Level::active()).filter(|_| whole_strips)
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
        memset_tensor: Some(memset_tensor),
        set_tensor: Some(set_tensor),
        get_tensor: Some(get_tensor),
        cpy_tensor: None,
        ..host::slots()
    };
    // SAFETY: these slots only change the order of a tensor's bytes.
    or_log(|| unsafe { host::allocate(buft, iface, size) }.map(Some))
}

extern "C-unwind" fn init_tensor(_: Buffer, tensor: TensorRef) -> RawStatus {
    let interleaved = tensor.view_src().is_none() && engine(tensor).is_some();
    // SAFETY: this buffer keeps nothing else in the field.
    unsafe { tensor.set_extra(if interleaved { Weights::interleaved_mark() } else { null_mut() }) };
    Status::Success.into()
}

/// The memory of a tensor's base, and the place of some of the tensor's bytes in it.
struct Stored<'a> {
    base: TensorRef,
    memory: &'a mut [u8],
    range: Range<usize>,
}

impl Stored<'_> {
    /// # Safety
    /// The tensor has memory, and the range lies inside it.
    unsafe fn new(tensor: TensorRef, offset: usize, size: usize) -> Self {
        let base = tensor.base();
        let start = tensor.data().addr() - base.data().addr() + offset;
        Self {
            base,
            // SAFETY: the caller's promise.
            memory: unsafe { std::slice::from_raw_parts_mut(base.data(), base.nbytes()) },
            range: start..start + size,
        }
    }

    /// The part of the range that strip `index` holds: its place in the strip, and in the range.
    fn part(range: &Range<usize>, index: usize, strip_bytes: usize) -> (Range<usize>, Range<usize>) {
        let strip = index * strip_bytes;
        let (start, end) = (range.start.max(strip), range.end.min(strip + strip_bytes));
        (start - strip..end - strip, start - range.start..end - range.start)
    }

    fn write(self, bytes: &[u8]) -> Result<()> {
        let Self { base, memory, range } = self;
        let Some(engine) = engine(base) else {
            memory[range].copy_from_slice(bytes);
            return Ok(());
        };
        let row_bytes = base.strides()[1];
        let (strip_bytes, exec) = (STRIP * row_bytes, Exec::new(Pool::shared(), DEFAULT_THREADS, false));
        let skipped = range.start / strip_bytes;
        let touched = &mut memory[skipped * strip_bytes..range.end.next_multiple_of(strip_bytes)];
        exec.for_chunks(touched, strip_bytes, strip_bytes / 16, |first, strips| {
            for (index, strip) in (skipped + first..).zip(strips.chunks_mut(strip_bytes)) {
                let (within, source) = Self::part(&range, index, strip_bytes);
                if within.len() == strip_bytes {
                    engine.interleave_rows(row_bytes, &bytes[source], strip);
                    continue;
                }
                let mut rows = Scratch::new(strip_bytes)?;
                restore_rows(base.dtype(), row_bytes, strip, &mut rows);
                rows[within].copy_from_slice(&bytes[source]);
                engine.interleave_rows(row_bytes, &rows, strip);
            }
            Ok(())
        })
    }

    fn read(self, bytes: &mut [u8]) -> Result<()> {
        let Self { base, memory, range } = self;
        if engine(base).is_none() {
            bytes.copy_from_slice(&memory[range]);
            return Ok(());
        }
        let row_bytes = base.strides()[1];
        let mut rows = Scratch::new(STRIP * row_bytes)?;
        for index in range.start / rows.len()..range.end.div_ceil(rows.len()) {
            let (within, target) = Self::part(&range, index, rows.len());
            restore_rows(base.dtype(), row_bytes, &memory[index * rows.len()..][..rows.len()], &mut rows);
            bytes[target].copy_from_slice(&rows[within]);
        }
        Ok(())
    }
}

unsafe extern "C-unwind" fn memset_tensor(_: Buffer, tensor: TensorRef, value: u8, offset: usize, size: usize) {
    // SAFETY: the caller has checked the range.
    or_abort(|| unsafe { Stored::new(tensor, offset, size) }.write(&Scratch::filled(value, size)?))
}

unsafe extern "C-unwind" fn set_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the caller has checked the range, and passes that many bytes.
    or_abort(|| unsafe { Stored::new(tensor, offset, size).write(std::slice::from_raw_parts(data.cast(), size)) })
}

unsafe extern "C-unwind" fn get_tensor(_: Buffer, tensor: TensorRef, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: as above.
    or_abort(|| unsafe { Stored::new(tensor, offset, size).read(std::slice::from_raw_parts_mut(data.cast(), size)) })
}
