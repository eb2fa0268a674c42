//! Lets any op read a repacked weight, by running it on a copy of its node whose sources lie in plain rows.

use crate::error::Result;
use crate::kernel::matmul::Strips;
use crate::kernel::{Exec, Path, Scratch};
use crate::ops;
use crate::tensor::{Context, MAX_SRC, TensorRef};

/// The sources of `node` that its kernel cannot read as they are stored, with their places.
#[inline]
fn unreadable(node: TensorRef) -> impl Iterator<Item = (usize, TensorRef)> {
    (0..MAX_SRC).filter_map(move |index| {
        let source = node.src(index).filter(|&source| Strips::holds(source))?;
        let is_readable = index == 0 && ops::def(node.op()).reads_strips && Strips::are_whole_in(source);
        (!is_readable).then_some((index, source))
    })
}

#[inline]
pub fn is_needed(node: TensorRef) -> bool {
    unreadable(node).next().is_some()
}

#[cold]
pub fn with_stand_in(node: TensorRef, exec: &Exec, run: &dyn Fn(TensorRef) -> Result<()>) -> Result<()> {
    Path::RestoredWeights.note();
    let ctx = Context::growing(true)?;
    let (stand_in, mut copies) = (ctx.twin_of(node)?, Vec::new());
    for (index, source) in unreadable(node) {
        ensure!(!source.checked()?.data().is_null(), "{source} has no data; allocate it before computing");
        let ((strips, offset), mut bytes) = (Strips::of(source), Scratch::<u8>::new(source.layout().span())?);
        exec.workers.for_chunks(&mut bytes, 1, 1, |first, bytes| {
            // SAFETY: a tensor's span lies inside its base, which no node is writing.
            unsafe { strips.read(offset + first, bytes) };
            Ok(())
        })?;
        let plain = ctx.twin_of(source)?;
        plain.set_view(None, 0);
        // SAFETY: the scratch holds the span, and outlives every use of the twin.
        unsafe {
            plain.set_buffer(std::ptr::null_mut());
            plain.set_extra(std::ptr::null_mut());
            plain.set_data(bytes.as_mut_ptr());
        }
        stand_in.set_src(index, Some(plain));
        copies.push(bytes);
    }
    let outcome = run(stand_in);
    // The next copy may have the same address.
    exec.caches.forget_all();
    outcome
}
