//! Reads and writes any range of a meta tensor's bytes as if it were in one piece.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use super::placement::ByteMap;
use super::shards::Shards;
use super::store::Store;
use crate::backend::{Backend, Direction, Span, fill_tensor, transfer};
use crate::error::Result;
use crate::tensor::TensorRef;

/// The shards and the byte map of the tensor that owns the memory, and `range` as it counts.
fn resolve(tensor: TensorRef, range: Range<usize>) -> Result<(Arc<Shards>, Option<ByteMap>, Range<usize>)> {
    let store = Store::of(tensor).ok_or_else(|| error!("{tensor} is not in a meta buffer"))?;
    let (shards, start) = (store.shards(tensor.base())?, tensor.view_src().map_or(0, |_| tensor.view_offset()));
    let map = shards.placement.byte_map(tensor.base().layout());
    Ok((shards, map, start + range.start..start + range.end))
}

/// With `queues`, one for each member, the transfer may be unfinished until they are synchronized.
///
/// # Safety
/// As for [`transfer`].
pub unsafe fn bytes(
    direction: Direction,
    tensor: TensorRef,
    data: *mut c_void,
    range: Range<usize>,
    queues: Option<&[Backend]>,
) -> Result<()> {
    let (shards, map, range) = resolve(tensor, range)?;
    let piece = |member: usize, start: usize, span: Span| {
        let shard = shards.on(member).ok_or_else(|| error!("{tensor} has no part on device {member}"))?;
        // SAFETY: the pieces lie within the range, which `data` holds.
        unsafe {
            transfer(direction, shard, data.wrapping_byte_add(start - range.start), span, queues.map(|all| all[member]))
        }
    };
    match map {
        Some(map) => pieces(&map, range.clone(), piece),
        None => {
            let copies = if direction == Direction::Get { 1 } else { usize::MAX };
            let whole = Span::run(range.start, range.len());
            shards.iter().take(copies).try_for_each(|(member, _)| piece(member, range.start, whole))
        }
    }
}

/// Calls `piece` with a member, the first byte of a piece of `range`, and where that member stores the piece. Whole
/// periods take one strided piece for each run.
fn pieces(map: &ByteMap, range: Range<usize>, piece: impl Fn(usize, usize, Span) -> Result<()>) -> Result<()> {
    for section in &map.0 {
        let (stripes, period) = (&section.stripes, section.stripes.period());
        let (mut next, end) = (range.start.max(section.start), range.end.min(section.end));
        while next < end {
            let periods = ((end - next) / period).max(1);
            let (stop, after) = ((next + period).min(end), (next + periods * period).min(end));
            while next < stop {
                let run = stripes.run_at(next - section.start);
                let (offset, size) = (map.offset_on(run.member, next), run.len.min(stop - next));
                let tensor_stride = stripes.owned_before(run.member, period);
                piece(run.member, next, Span { offset, size, count: periods, tensor_stride, data_stride: period })?;
                next += size;
            }
            next = after;
        }
    }
    Ok(())
}

pub fn fill(tensor: TensorRef, value: u8, offset: usize, size: usize) -> Result<()> {
    let (shards, map, range) = resolve(tensor, offset..offset + size)?;
    shards.iter().try_for_each(|(member, shard)| {
        let [start, end] =
            [range.start, range.end].map(|byte| map.as_ref().map_or(byte, |map| map.offset_on(member, byte)));
        fill_tensor(shard, value, start, end - start)
    })
}
