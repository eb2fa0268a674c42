//! Moves bytes between a tensor and the host. A tensor that has data but no buffer is in host memory.

use std::ffi::c_void;

use super::handle::missing;
use super::vtable::{Transfer2dSlot, TransferSlot};
use super::{Backend, Buffer};
use crate::error::Result;
use crate::sys::memory::try_filled;
use crate::tensor::TensorRef;

/// The most that is staged at once to fill a tensor whose buffer can only be written to.
const FILL_CHUNK: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host to the tensor.
    Set,
    /// From the tensor to the host.
    Get,
}

impl Direction {
    pub(super) fn pick<T>(self, set: T, get: T) -> T {
        if self == Self::Set { set } else { get }
    }
}

/// `count` runs of `size` bytes, the first at `offset` in the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub offset: usize,
    pub size: usize,
    pub count: usize,
    pub tensor_stride: usize,
    pub data_stride: usize,
}

impl Span {
    /// A single run.
    pub fn run(offset: usize, size: usize) -> Self {
        Self { offset, size, count: 1, tensor_stride: 0, data_stride: 0 }
    }

    pub fn is_empty(self) -> bool {
        self.size == 0 || self.count == 0
    }

    /// Refuses a span that leaves `tensor`, and a tensor without memory.
    pub fn check(self, direction: Direction, tensor: TensorRef) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (Self { offset, size, count, tensor_stride, .. }, nbytes) = (self, tensor.nbytes());
        let verb = direction.pick("write", "read");
        ensure!(!tensor.data().is_null(), "cannot {verb} {tensor}: it has no data; allocate it first");
        let last = (count - 1).checked_mul(tensor_stride).and_then(|reach| reach.checked_add(offset));
        if last.and_then(|last| last.checked_add(size)).is_none_or(|end| end > nbytes) {
            let runs =
                if count > 1 { format!("{count} runs, {tensor_stride} bytes apart, of ") } else { String::new() };
            bail!(OutOfRange: "cannot {verb} {runs}{size} bytes at offset {offset}: {tensor} has {nbytes} bytes");
        }
        Ok(())
    }

    /// Each run's host address and offset.
    fn runs(self, data: *mut c_void) -> impl Iterator<Item = (*mut c_void, usize)> {
        (0..self.count).map(move |run| {
            (data.wrapping_byte_add(run.wrapping_mul(self.data_stride)), self.offset + run * self.tensor_stride)
        })
    }

    /// Hands the span to the strided slot if there is one and it helps, or else run by run to the plain slot. Returns
    /// false if there is neither.
    ///
    /// # Safety
    /// The slots belong to `owner`, the span has been checked, and `data` holds it.
    unsafe fn through<H: Copy>(
        self,
        owner: H,
        (plain, strided): (TransferSlot<H>, Transfer2dSlot<H>),
        tensor: TensorRef,
        data: *mut c_void,
    ) -> bool {
        let Self { offset, size, count, tensor_stride, data_stride } = self;
        // SAFETY: the caller's promise.
        unsafe {
            match (plain, strided) {
                (_, Some(slot)) if count > 1 => {
                    slot(owner, tensor, data, offset, size, count, tensor_stride, data_stride)
                }
                (Some(slot), _) => self.runs(data).for_each(|(data, offset)| slot(owner, tensor, data, offset, size)),
                (None, _) => return false,
            }
        }
        true
    }
}

/// Moves `span` between `tensor` and `data`. With a `queue`, this happens after the work in it, and may be unfinished
/// until it is synchronized.
///
/// # Safety
/// `data` is null or holds the span's runs, writable for [`Direction::Get`], until the transfer is finished.
pub unsafe fn transfer(
    direction: Direction,
    tensor: TensorRef,
    data: *mut c_void,
    span: Span,
    queue: Option<Backend>,
) -> Result<()> {
    if span.is_empty() {
        return Ok(());
    }
    span.check(direction, tensor)?;
    ensure!(!data.is_null(), "the host memory for {} bytes of {tensor} is NULL", span.size);
    if let Some(backend) = queue {
        let all = field!(backend.iface);
        let slots = direction
            .pick((all.set_tensor_async, all.set_tensor_2d_async), (all.get_tensor_async, all.get_tensor_2d_async));
        // SAFETY: the span was checked, and the rest is the caller's promise.
        if unsafe { span.through(backend, slots, tensor, data) } {
            return Ok(());
        }
        backend.synchronize();
    }
    let Some(buffer) = Buffer::of(tensor) else {
        for (data, offset) in span.runs(data) {
            let (own, other) = (tensor.data().wrapping_add(offset), data.cast::<u8>());
            // SAFETY: as above.
            unsafe { std::ptr::copy(direction.pick(other, own), direction.pick(own, other), span.size) };
        }
        return Ok(());
    };
    let all = field!(buffer.iface);
    let slots = direction.pick((all.set_tensor, all.set_tensor_2d), (all.get_tensor, all.get_tensor_2d));
    // SAFETY: as above.
    let served = unsafe { span.through(buffer, slots, tensor, data) };
    if served { Ok(()) } else { Err(missing(buffer, direction.pick("set_tensor", "get_tensor")).context(tensor)) }
}

pub fn write_tensor(tensor: TensorRef, offset: usize, bytes: &[u8]) -> Result<()> {
    // SAFETY: the slice holds the run, and is only read.
    unsafe { transfer(Direction::Set, tensor, bytes.as_ptr().cast_mut().cast(), Span::run(offset, bytes.len()), None) }
}

pub fn read_tensor(tensor: TensorRef, offset: usize, bytes: &mut [u8]) -> Result<()> {
    // SAFETY: the slice holds the run.
    unsafe { transfer(Direction::Get, tensor, bytes.as_mut_ptr().cast(), Span::run(offset, bytes.len()), None) }
}

/// Sets `size` bytes of `tensor` to `value`.
pub fn fill_tensor(tensor: TensorRef, value: u8, offset: usize, size: usize) -> Result<()> {
    Span::run(offset, size).check(Direction::Set, tensor)?;
    let natively = |buffer: Buffer| optional!(buffer.memset_tensor(tensor, value, offset, size));
    if size == 0 || Buffer::of(tensor).and_then(natively).is_some() {
        return Ok(());
    }
    let chunk = try_filled(value, size.min(FILL_CHUNK))?;
    (0..size)
        .step_by(FILL_CHUNK)
        .try_for_each(|done| write_tensor(tensor, offset + done, &chunk[..FILL_CHUNK.min(size - done)]))
}
