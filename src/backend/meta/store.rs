//! A meta buffer: one buffer on each member, and a record of how each tensor lies in them.
//!
//! Tensors get addresses that point nowhere. Each also gets a number in `extra`, by which a copy of its struct is
//! still known. In a compute buffer, a tensor lies at the same offset on every member, which has room for all of it.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr::without_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::device::Group;
use super::placement::Placement;
use super::shards::Shards;
use super::transfer;
use crate::backend::vtable::BufferSlots;
use crate::backend::{Buffer, BufferPtr, BufferType, Direction, OwnedBuffer, Usage, init_view};
use crate::error::Result;
use crate::failure::{RawStatus, Status, or_abort, or_log};
use crate::tensor::TensorRef;

/// Outside the address space, so that a stray access faults.
const BASE: usize = 1 << (usize::BITS - 4);

/// A static, so that `free_buffer` has one address, by which these buffers are known.
static SLOTS: LazyLock<BufferSlots> = LazyLock::new(|| BufferSlots {
    free_buffer: Some(free_store),
    get_base: Some(get_base),
    init_tensor: Some(meta_init_tensor),
    memset_tensor: Some(meta_memset_tensor),
    set_tensor: Some(meta_set_tensor),
    get_tensor: Some(meta_get_tensor),
    clear: Some(meta_clear),
    reset: Some(reset),
    ..Default::default()
});

#[derive(Default)]
struct Records {
    /// The tensors that the client chose a placement for.
    settled: HashMap<usize, Arc<Shards>>,
    /// The results in a compute buffer that are not mirrored.
    computed: HashMap<usize, Placement>,
}

pub struct Store {
    group: &'static Group,
    parts: Vec<Option<OwnedBuffer>>,
    records: Mutex<Records>,
}

pub fn is_meta_buffer(buffer: Buffer) -> bool {
    Store::behind(&buffer).is_some()
}

/// The members' buffers; none unless this is a meta buffer.
pub fn member_buffers(buffer: &Buffer) -> impl Iterator<Item = Buffer> {
    Store::behind(buffer).into_iter().flat_map(|store| store.parts.iter().flatten()).map(|part| **part)
}

impl Store {
    fn behind<'a>(buffer: &Buffer) -> Option<&'a Self> {
        let is_meta = std::ptr::fn_addr_eq(field!(buffer.iface.free_buffer)?, SLOTS.free_buffer?);
        // SAFETY: only `into_buffer` uses these slots, and the store lives as long as its buffer is in use.
        is_meta.then(|| unsafe { &*buffer.context().cast() })
    }

    /// The store that holds the memory of `tensor`.
    pub fn of<'a>(tensor: TensorRef) -> Option<&'a Self> {
        Self::behind(&Buffer::of(tensor)?)
    }

    fn into_buffer(self, buft: BufferType) -> Buffer {
        let size = self.parts.iter().flatten().map(|part| part.size()).max().unwrap_or(1);
        // SAFETY: the context is what the slots expect.
        unsafe { Buffer::create(buft, *SLOTS, Box::into_raw(Box::new(self)).cast(), size) }
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn group(&self) -> &'static Group {
        self.group
    }

    pub fn settled(&self, base: TensorRef) -> Option<Arc<Shards>> {
        self.records().settled.get(&base.extra().addr()).cloned()
    }

    /// The shards of a tensor that owns its memory, as it was allocated or last computed.
    pub fn shards(&self, base: TensorRef) -> Result<Arc<Shards>> {
        if let Some(shards) = self.settled(base) {
            return Ok(shards);
        }
        let placement = self.records().computed.get(&base.extra().addr()).cloned();
        Ok(Arc::new(
            self.place(base, Shards::unplaced(base, placement.unwrap_or(Placement::Mirrored), self.parts.len())?)?,
        ))
    }

    /// Puts each shard at the offset that `base` has in this buffer.
    pub fn place(&self, base: TensorRef, shards: Shards) -> Result<Shards> {
        for (member, shard) in shards.iter() {
            let part = self.parts[member].as_ref().ok_or_else(|| error!("{base} was not allocated in its buffer"))?;
            part.place(shard, base.data().addr().wrapping_sub(BASE))?;
        }
        Ok(shards)
    }

    pub fn record_result(&self, node: TensorRef, placement: &Placement) {
        self.records().computed.insert(node.extra().addr(), placement.clone());
    }
}

/// Returns the new number.
fn give_number(tensor: TensorRef) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the tensor is in a meta buffer, which expects this.
    unsafe { tensor.set_extra(without_provenance_mut(number)) };
    number
}

pub(super) extern "C-unwind" fn meta_alloc_buffer(buft: BufferType, size: usize) -> BufferPtr {
    or_log(|| {
        let group = Group::of_type(buft);
        let parts = group.types.iter().map(|member| member.alloc(size).map(Some)).collect::<Result<_>>()?;
        Ok(Some(Store { group, parts, records: Mutex::default() }.into_buffer(buft)))
    })
}

/// Takes from each member only what its shards need.
pub(super) unsafe extern "C-unwind" fn meta_alloc_tensors(
    buft: BufferType,
    tensors: *const TensorRef,
    count: c_int,
) -> BufferPtr {
    // SAFETY: the slot's contract.
    let tensors = if count > 0 { unsafe { std::slice::from_raw_parts(tensors, count as usize) } } else { &[] };
    or_log(|| {
        let group = Group::of_type(buft);
        let homeless = tensors.iter().filter(|tensor| tensor.data().is_null() && tensor.view_src().is_none());
        let all: Vec<_> = homeless.map(|&tensor| Ok((tensor, group.request(tensor)?))).collect::<Result<_>>()?;
        if all.is_empty() {
            return Ok(None);
        }
        let allocate = |(member, buft): (usize, &BufferType)| {
            let shards: Vec<_> = all.iter().filter_map(|(_, shards)| shards.on(member)).collect();
            let part = buft.alloc_tensors(&shards)?;
            ensure!(part.is_some() || shards.iter().all(|shard| shard.is_empty()), OutOfMemory: "failed to allocate a {buft} buffer");
            Ok(part)
        };
        let parts = group.types.iter().enumerate().map(allocate).collect::<Result<_>>()?;
        let settled = all.into_iter().map(|(tensor, shards)| (give_number(tensor), Arc::new(shards))).collect();
        let buffer =
            Store { group, parts, records: Mutex::new(Records { settled, ..Records::default() }) }.into_buffer(buft);
        for tensor in tensors.iter().filter(|tensor| tensor.data().is_null() && tensor.view_src().is_none()) {
            // SAFETY: the buffer holds the tensor, whatever its address.
            unsafe { (tensor.set_buffer(buffer.as_ptr().cast()), tensor.set_data(without_provenance_mut(BASE))) };
        }
        let loose = tensors.iter().filter(|view| view.buffer().is_null() && Buffer::of(**view) == Some(buffer));
        loose.copied().try_for_each(init_view)?;
        Ok(Some(buffer))
    })
}

unsafe extern "C-unwind" fn free_store(buffer: Buffer) {
    // SAFETY: `into_buffer` made the context, and a buffer is freed once.
    drop(unsafe { Box::from_raw(buffer.context().cast::<Store>()) });
}

extern "C-unwind" fn get_base(_: Buffer) -> *mut c_void {
    without_provenance_mut(BASE)
}

extern "C-unwind" fn meta_init_tensor(buffer: Buffer, tensor: TensorRef) -> RawStatus {
    let status = or_log(|| {
        let Some(store) = Store::behind(&buffer).filter(|_| tensor.view_src().is_none()) else {
            return Ok(Status::Success);
        };
        let number = give_number(tensor);
        if buffer.usage() != Usage::Compute {
            let shards = store.place(tensor, store.group.request(tensor)?)?;
            store.records().settled.insert(number, Arc::new(shards));
        }
        Ok(Status::Success)
    });
    status.into()
}

extern "C-unwind" fn meta_memset_tensor(_: Buffer, tensor: TensorRef, value: u8, offset: usize, size: usize) {
    or_abort(|| transfer::fill(tensor, value, offset, size))
}

unsafe extern "C-unwind" fn meta_set_tensor(
    _: Buffer,
    tensor: TensorRef,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the slot's contract.
    or_abort(|| unsafe { transfer::bytes(Direction::Set, tensor, data, offset..offset + size, None) })
}

unsafe extern "C-unwind" fn meta_get_tensor(
    _: Buffer,
    tensor: TensorRef,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the slot's contract.
    or_abort(|| unsafe { transfer::bytes(Direction::Get, tensor, data, offset..offset + size, None) })
}

extern "C-unwind" fn meta_clear(buffer: Buffer, value: u8) {
    or_abort(|| member_buffers(&buffer).try_for_each(|part| part.clear(value)))
}

extern "C-unwind" fn reset(buffer: Buffer) {
    Store::behind(&buffer).into_iter().for_each(|store| store.records().computed.clear());
    member_buffers(&buffer).for_each(Buffer::reset);
}
