//! The core's repacking buffer as one of the host's buffers, and plain copies of its weights for the host's kernels.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bumpalo::Bump;
use rustc_hash::FxHashMap;

use crate::abi::{Object, SUCCESS, Slots, Status, Tensor, USAGE_WEIGHTS, Words};
use crate::device::{Face, Guest};
use crate::generations::Layout;
use crate::host::slots::{buffer, buffer_type};
use crate::mirror::{Arena, Mirror};

/// The words of the buffer type.
pub fn buffer_type(layout: &Layout, device: Object) -> Words {
    let mut words = [0; _];
    words[buffer_type::GET_NAME] = get_name as *const () as usize;
    words[buffer_type::ALLOC_BUFFER] = alloc_buffer as *const () as usize;
    words[layout.get_alignment] = get_alignment as *const () as usize;
    words[layout.buffer_type_slots] = device;
    words
}

/// A piece of a plain copy, aligned as the host's buffers are.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
struct Line([u8; 64]);

/// One of our buffers.
pub struct Repacked {
    guest: &'static Guest,
    /// The core's buffer.
    pub inner: Object,
    /// The weights that the host has had to read, by their address, until the buffer is next written.
    plain_copies: Mutex<FxHashMap<usize, Arc<Vec<Line>>>>,
}

/// Our buffers, by the host's handle. A slot cannot find a buffer's context without knowing which host it belongs to.
fn buffers() -> MutexGuard<'static, BTreeMap<Object, Arc<Repacked>>> {
    static BUFFERS: Mutex<BTreeMap<Object, Arc<Repacked>>> = Mutex::new(BTreeMap::new());
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Repacked {
    /// `None` for an empty buffer, which the host makes by itself.
    pub fn of(buffer: Object) -> Option<Arc<Self>> {
        buffers().get(&buffer).cloned()
    }

    fn called_as(buffer: Object) -> Arc<Self> {
        Self::of(buffer).expect("only our own buffers have our slots")
    }

    fn plain_copies(&self) -> MutexGuard<'_, FxHashMap<usize, Arc<Vec<Line>>>> {
        self.plain_copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the core's image of `tensor` to `body`. Gives `None` for a type that the core does not know, whose bytes
    /// are stored as they are.
    fn with_image<R>(&self, tensor: &Tensor, body: impl FnOnce(*mut Tensor) -> R) -> Option<R> {
        let mut arena = Arena::default();
        let image = Mirror::new(self.guest, &mut arena).image(tensor);
        image.is_usable.then(|| body(image.tensor))
    }

    /// The bytes of `weights` in the order of a file.
    fn plain_copy(&self, weights: &Tensor, fate: Copies) -> Result<Arc<Vec<Line>>, String> {
        let (core, mut copies) = (self.guest.host.core, self.plain_copies());
        if let Some(copy) = copies.get(&weights.data.addr()) {
            return Ok(copy.clone());
        }
        // SAFETY: the image is of a live tensor, and the copy has room for its bytes.
        let copy = self.with_image(weights, |image| unsafe {
            let (size, mut lines) = ((core.nbytes)(image), Vec::new());
            lines.try_reserve_exact(size.div_ceil(size_of::<Line>())).ok()?;
            lines.resize(size.div_ceil(size_of::<Line>()), Line([0; _]));
            (core.backend_tensor_get)(image, lines.as_mut_ptr().cast(), 0, size);
            Some(Arc::new(lines))
        });
        let copy = copy.flatten().ok_or("there is no memory to unpack a weight for the program's own CPU backend")?;
        if fate == Copies::Kept {
            copies.insert(weights.data.addr(), copy.clone());
        }
        Ok(copy)
    }
}

/// What becomes of new plain copies once the host has read them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copies {
    Kept,
    Dropped,
}

/// Nodes for the host to compute. One that reads a repacked weight is replaced by a copy that reads the plain bytes.
pub struct PlainNodes {
    pub nodes: Vec<*mut Tensor>,
    /// What the replacements point to.
    tensors: Bump,
    weights: Vec<Arc<Vec<Line>>>,
}

impl PlainNodes {
    /// # Safety
    /// The nodes are live tensors of the guest's host.
    pub unsafe fn of(guest: &Guest, nodes: Vec<*mut Tensor>, copies: Copies) -> Result<Self, String> {
        let mut plain = Self { nodes, tensors: Bump::new(), weights: Vec::new() };
        let is_repacked = |tensor: &Tensor| guest.repacks(tensor.base().buffer) && tensor.base().extra != 0;
        for node in &mut plain.nodes {
            // SAFETY: the caller's promise.
            let original = unsafe { &**node };
            if is_repacked(original) {
                return Err("a node writes to repacked weights; load the model without repacking".into());
            }
            if !original.sources().any(is_repacked) {
                continue;
            }
            let copy = plain.tensors.alloc(*original);
            for index in 0..copy.sources.len() {
                let Some(source) = original.source(index).filter(|source| is_repacked(source)) else { continue };
                let bytes = Repacked::of(source.base().buffer)
                    .ok_or("a weight has no data")?
                    .plain_copy(source.base(), copies)?;
                let offset = source.data.addr() - source.base().data.addr();
                let data = bytes.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset);
                let (buffer, extra, view_source, view_offset) = (0, 0, std::ptr::null_mut(), 0);
                copy.sources[index] =
                    plain.tensors.alloc(Tensor { data, buffer, extra, view_source, view_offset, ..*source });
                plain.weights.push(bytes);
            }
            *node = copy;
        }
        Ok(plain)
    }
}

extern "C" fn get_name(_: &Face) -> *const c_char {
    c"CPU_REPACK".as_ptr()
}

extern "C" fn get_alignment(buffer_type: &Face) -> usize {
    let core = buffer_type.guest().host.core;
    // SAFETY: the type is the core's.
    unsafe { (core.backend_buft_get_alignment)(core.repack_type) }
}

extern "C" fn alloc_buffer(buffer_type: &Face, size: usize) -> Object {
    let (guest, host, core) = (buffer_type.guest(), &buffer_type.guest().host, buffer_type.guest().host.core);
    let mut slots = [0; _];
    slots[buffer::FREE] = free as *const () as usize;
    slots[buffer::GET_BASE] = get_base as *const () as usize;
    slots[buffer::INIT_TENSOR] = init_tensor as *const () as usize;
    slots[buffer::MEMSET_TENSOR] = memset_tensor as *const () as usize;
    slots[buffer::SET_TENSOR] = set_tensor as *const () as usize;
    slots[buffer::GET_TENSOR] = get_tensor as *const () as usize;
    slots[host.layout.clear] = clear as *const () as usize;
    // SAFETY: each library gets its own objects.
    unsafe {
        let inner = (core.backend_buft_alloc_buffer)(core.repack_type, size);
        if inner == 0 {
            return 0;
        }
        (core.backend_buffer_set_usage)(inner, USAGE_WEIGHTS);
        let buffer = (host.backend_buffer_init)(guest.repack_type(), Slots(slots), 0, size);
        buffers().insert(buffer, Arc::new(Repacked { guest, inner, plain_copies: Mutex::default() }));
        buffer
    }
}

extern "C" fn free(buffer: Object) {
    let removed = buffers().remove(&buffer);
    // SAFETY: the host is done with the buffer.
    removed.inspect(|own| unsafe { (own.guest.host.core.backend_buffer_free)(own.inner) });
}

extern "C" fn get_base(buffer: Object) -> usize {
    let own = Repacked::called_as(buffer);
    // SAFETY: the buffer is the core's.
    unsafe { (own.guest.host.core.backend_buffer_get_base)(own.inner) }
}

/// The core marks an interleaved tensor in `extra`, which belongs to the tensor's buffer.
unsafe extern "C" fn init_tensor(buffer: Object, tensor: *mut Tensor) -> Status {
    let own = Repacked::called_as(buffer);
    // SAFETY: the slot's contract.
    unsafe {
        let init = |image| ((own.guest.host.core.backend_buffer_init_tensor)(own.inner, image), (*image).extra);
        let (status, extra) = own.with_image(&*tensor, init).unwrap_or((SUCCESS, 0));
        (*tensor).extra = extra;
        status
    }
}

unsafe extern "C" fn memset_tensor(buffer: Object, tensor: &Tensor, value: u8, offset: usize, size: usize) {
    let own = Repacked::called_as(buffer);
    // SAFETY: the host has checked the range.
    unsafe {
        own.with_image(tensor, |image| (own.guest.host.core.backend_tensor_memset)(image, value, offset, size))
            .unwrap_or_else(|| tensor.data.add(offset).write_bytes(value, size));
    }
    own.plain_copies().clear();
}

unsafe extern "C" fn set_tensor(buffer: Object, tensor: &Tensor, data: *const c_void, offset: usize, size: usize) {
    let own = Repacked::called_as(buffer);
    // SAFETY: the host has checked the range.
    unsafe {
        own.with_image(tensor, |image| (own.guest.host.core.backend_tensor_set)(image, data, offset, size))
            .unwrap_or_else(|| tensor.data.add(offset).copy_from(data.cast(), size));
    }
    own.plain_copies().clear();
}

unsafe extern "C" fn get_tensor(buffer: Object, tensor: &Tensor, data: *mut c_void, offset: usize, size: usize) {
    let own = Repacked::called_as(buffer);
    // SAFETY: the host has checked the range.
    unsafe {
        own.with_image(tensor, |image| (own.guest.host.core.backend_tensor_get)(image, data, offset, size))
            .unwrap_or_else(|| tensor.data.add(offset).copy_to(data.cast(), size));
    }
}

unsafe extern "C" fn clear(buffer: Object, value: u8) {
    let own = Repacked::called_as(buffer);
    // SAFETY: the slot's contract.
    unsafe {
        (own.guest.host.core.backend_buffer_clear)(own.inner, value);
    }
    own.plain_copies().clear();
}
