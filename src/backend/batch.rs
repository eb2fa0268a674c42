//! Many transfers or copies in one call, which a remote device serves in one round trip.

use std::ffi::c_void;

use super::copy::{is_interleaved, needs_copy};
use super::{Buffer, Direction, Span, copy_tensor, transfer};
use crate::error::Result;
use crate::sys::memory::try_collect;
use crate::tensor::TensorRef;

/// One run of a tensor, and its place in host memory.
#[derive(Clone, Copy)]
pub struct Piece {
    pub tensor: TensorRef,
    pub data: *mut c_void,
    pub offset: usize,
    pub size: usize,
}

/// Calls `serve` once for each buffer type, with one of its buffers and with its items in their order.
fn by_buffer_type<T: Copy>(
    items: &[T],
    tensor: impl Fn(&T) -> TensorRef,
    mut serve: impl FnMut(Option<Buffer>, &[T]) -> Result<()>,
) -> Result<()> {
    let type_of = |item: &T| Buffer::of(tensor(item)).map(Buffer::buffer_type);
    let mut served = Vec::new();
    for item in items {
        let buft = type_of(item);
        if !served.contains(&buft) {
            served.push(buft);
            let group = try_collect(items.iter().copied().filter(|other| type_of(other) == buft))?;
            serve(Buffer::of(tensor(item)), &group)?;
        }
    }
    Ok(())
}

/// Moves every piece, or none if one is out of range.
///
/// # Safety
/// As for [`transfer`], for each piece.
pub unsafe fn transfer_pieces(direction: Direction, pieces: &[Piece]) -> Result<()> {
    let pieces = try_collect(pieces.iter().copied().filter(|piece| piece.size > 0))?;
    pieces.iter().try_for_each(|piece| Span::run(piece.offset, piece.size).check(direction, piece.tensor))?;
    let serve = |buffer: Option<Buffer>, group: &[Piece]| {
        let slot =
            |buffer: Buffer| direction.pick(field!(buffer.iface.set_tensor_n), field!(buffer.iface.get_tensor_n));
        if let Some((buffer, slot)) = buffer.zip(buffer.and_then(slot)) {
            let tensors = try_collect(group.iter().map(|piece| piece.tensor))?;
            let data = try_collect(group.iter().map(|piece| piece.data))?;
            let offsets = try_collect(group.iter().map(|piece| piece.offset))?;
            let sizes = try_collect(group.iter().map(|piece| piece.size))?;
            // SAFETY: the arrays have one length, the ranges were checked, and the rest is the caller's promise.
            unsafe { slot(buffer, tensors.as_ptr(), data.as_ptr(), offsets.as_ptr(), sizes.as_ptr(), group.len()) };
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let send = |piece: &Piece, span| unsafe { transfer(direction, piece.tensor, piece.data, span, None) };
        match evenly_spaced(group) {
            Some(span) => send(&group[0], span),
            None => group.iter().try_for_each(|piece| send(piece, Span::run(piece.offset, piece.size))),
        }
    };
    by_buffer_type(&pieces, |piece| piece.tensor, serve)
}

/// The span that the pieces make up, if they are equal runs of one tensor at even steps that do not overlap.
fn evenly_spaced(pieces: &[Piece]) -> Option<Span> {
    let step = |pair: &[Piece]| {
        let steps =
            (pair[1].offset.checked_sub(pair[0].offset)?, pair[1].data.addr().checked_sub(pair[0].data.addr())?);
        (pair[0].tensor == pair[1].tensor && pair[0].size == pair[1].size).then_some(steps)
    };
    let (first, Piece { offset, size, .. }) = (step(pieces.get(..2)?)?, pieces[0]);
    let even = first.0.min(first.1) >= size && pieces.windows(2).all(|pair| step(pair) == Some(first));
    even.then_some(Span { offset, size, count: pieces.len(), tensor_stride: first.0, data_stride: first.1 })
}

/// Copies the first tensor of each pair to the second, or nothing if a pair is not valid.
pub fn copy_tensors(pairs: &[(TensorRef, TensorRef)]) -> Result<()> {
    pairs.iter().try_for_each(|&(source, target)| needs_copy(source, target).map(drop))?;
    let serve = |buffer: Option<Buffer>, group: &[(TensorRef, TensorRef)]| {
        let plain = group.iter().all(|&(source, target)| Buffer::of(source).is_some() && !is_interleaved(target));
        if let Some(buffer) = buffer.filter(|_| plain) {
            let sources = try_collect(group.iter().map(|pair| pair.0))?;
            let targets = try_collect(group.iter().map(|pair| pair.1))?;
            if optional!(buffer.cpy_tensor_n(sources.as_ptr(), targets.as_ptr(), group.len())) == Some(true) {
                return Ok(());
            }
        }
        group.iter().try_for_each(|&(source, target)| copy_tensor(source, target))
    };
    by_buffer_type(pairs, |pair| pair.1, serve)
}
