//! Copies a tensor to another of the same layout, wherever the two are.

use super::{Backend, Buffer, Direction, Span, read_tensor, transfer, write_tensor};
use crate::error::Result;
use crate::sys::memory::{Region, try_filled};
use crate::tensor::TensorRef;

/// Checks a pair, and says whether there is anything to copy.
pub(super) fn needs_copy(source: TensorRef, target: TensorRef) -> Result<bool> {
    let (from, to) = (source.layout(), target.layout());
    ensure!(
        from == to,
        "cannot copy between different layouts: {source} has strides {:?}, and {target} has {:?}",
        from.strides,
        to.strides
    );
    let whole = Span::run(0, from.nbytes());
    whole.check(Direction::Get, source)?;
    whole.check(Direction::Set, target)?;
    Ok(source != target && !whole.is_empty())
}

/// Whether other data lies between the elements of `target`, so that its span cannot be copied as one run.
pub(super) fn is_interleaved(target: TensorRef) -> bool {
    let layout = target.layout();
    target.view_src().is_some() && layout.span() > layout.dtype.row_bytes(layout.shape[0]) * layout.rows()
}

/// Returns when the copy is complete.
pub fn copy_tensor(source: TensorRef, target: TensorRef) -> Result<()> {
    if !needs_copy(source, target)? {
        return Ok(());
    }
    if is_interleaved(target) {
        return copy_elements(source, target);
    }
    let (whole, on_host) = (Span::run(0, source.nbytes()), |tensor| Buffer::of(tensor).is_none_or(Buffer::is_host));
    // SAFETY: a tensor on the host holds the span at its data, and so does the staging memory.
    unsafe {
        if on_host(source) {
            transfer(Direction::Set, target, source.data().cast(), whole, None)
        } else if on_host(target) {
            transfer(Direction::Get, source, target.data().cast(), whole, None)
        } else if copy_on_device(source, target)? {
            Ok(())
        } else {
            let staging = Region::new(whole.size)?;
            transfer(Direction::Get, source, staging.as_ptr().cast(), whole, None)?;
            transfer(Direction::Set, target, staging.as_ptr().cast(), whole, None)
        }
    }
}

/// Asks the target's buffer to make the copy by itself. Returns whether it did.
pub fn copy_on_device(source: TensorRef, target: TensorRef) -> Result<bool> {
    if !needs_copy(source, target)? {
        return Ok(true);
    }
    let buffer = Buffer::of(target).filter(|_| Buffer::of(source).is_some());
    Ok(buffer.and_then(|buffer| optional!(buffer.cpy_tensor(source, target))).unwrap_or(false))
}

/// Copies the elements alone, and keeps what lies between those of the target.
fn copy_elements(source: TensorRef, target: TensorRef) -> Result<()> {
    let layout = source.layout();
    let (mut from, mut to) = (try_filled(0, layout.span())?, try_filled(0, layout.span())?);
    read_tensor(source, 0, &mut from)?;
    read_tensor(target, 0, &mut to)?;
    let ([blocks, rows, planes, _], strides) = (layout.block_shape(), layout.strides);
    let (runs, run_blocks) = if layout.has_contiguous_rows() { (1, blocks) } else { (blocks, 1) };
    let run_bytes = run_blocks * layout.dtype.block_bytes();
    for row in 0..layout.rows() {
        let row_start = row % rows * strides[1] + row / rows % planes * strides[2] + row / rows / planes * strides[3];
        for start in (0..runs).map(|run| row_start + run * strides[0]) {
            to[start..][..run_bytes].copy_from_slice(&from[start..][..run_bytes]);
        }
    }
    write_tensor(target, 0, &to)
}

impl Backend {
    /// Queues a copy of `source`, which `from` computes, to this backend's `target`. Returns false if that cannot be queued.
    pub fn try_queue_copy(self, from: Backend, source: TensorRef, target: TensorRef) -> Result<bool> {
        if !needs_copy(source, target)? {
            return Ok(true);
        }
        let plain = Buffer::of(source).is_some() && Buffer::of(target).is_some() && !is_interleaved(target);
        let slot = field!(self.iface.cpy_tensor_async).filter(|_| plain);
        // SAFETY: both backends are live, and both tensors have buffers and the same layout.
        Ok(slot.is_some_and(|copy| unsafe { copy(from, self, source, target) }))
    }

    /// Copies after the work that is queued on both backends, and before any later work on this one.
    pub fn copy_from(self, from: Backend, source: TensorRef, target: TensorRef) -> Result<()> {
        if self.try_queue_copy(from, source, target)? {
            return Ok(());
        }
        from.synchronize();
        self.synchronize();
        copy_tensor(source, target)
    }

    /// Queues a copy of this backend's `source` to `target`, which is in host memory.
    pub fn queue_download(self, source: TensorRef, target: TensorRef) -> Result<()> {
        let plain = Buffer::of(target).is_none_or(Buffer::is_host) && !is_interleaved(target);
        ensure!(plain, "{target} is not one run of host memory");
        needs_copy(source, target)?;
        // SAFETY: the target holds the span at its data.
        unsafe { transfer(Direction::Get, source, target.data().cast(), Span::run(0, source.nbytes()), Some(self)) }
    }
}
