//! Where a host keeps the functions of its backend objects, and how we find that out.
//!
//! We hand the host a *decoy*: an object whose every word is another function, which notes that it was called. Calling
//! `ggml_backend_buffer_clear` on it then shows which word the host takes for `clear`.

use std::cell::Cell;
use std::ptr::null;

use super::Functions;
use crate::abi::{Graph, Object, Slots, Tensor, WORDS, Words, word};
use crate::generations::Layout;

/// Places, in words from the start of the object, that are the same in every known host.
pub mod registration {
    pub const GET_DEVICE: usize = 3;
    pub const GET_PROC_ADDRESS: usize = 4;
    pub const WORDS: usize = 6;
}

pub mod device {
    pub const INIT_BACKEND: usize = 5;
    pub const SUPPORTS_OP: usize = 9;
    pub const SUPPORTS_BUFFER_TYPE: usize = 10;
    pub const REGISTRATION: usize = 15;
    pub const WORDS: usize = 17;
}

pub mod buffer_type {
    pub const GET_NAME: usize = 0;
    pub const ALLOC_BUFFER: usize = 1;
}

pub mod buffer {
    pub const FREE: usize = 0;
    pub const GET_BASE: usize = 1;
    pub const INIT_TENSOR: usize = 2;
    pub const MEMSET_TENSOR: usize = 3;
    pub const SET_TENSOR: usize = 4;
    pub const GET_TENSOR: usize = 5;
}

/// A backend is its identifier, its slots, its device and its context.
pub mod backend {
    use super::Layout;

    pub const FREE: usize = 2;

    /// The slots that create, free and compute a plan, and the one that computes a graph.
    pub fn computing(layout: &Layout) -> [usize; 4] {
        [4, 3, 1, 0].map(|before| (1 + layout.graph_compute).wrapping_sub(before))
    }

    pub fn device(layout: &Layout) -> usize {
        1 + layout.backend_slots
    }
}

thread_local!(static CALLED: Cell<Option<usize>> = const { Cell::new(None) });

/// It returns neither null nor zero, which the host would reject for a base address or a count.
extern "C" fn note_call<const PLACE: usize>() -> usize {
    CALLED.set(Some(PLACE));
    64
}

fn decoy() -> Words {
    macro_rules! functions_for {
        ($($place:literal)*) => { [$(note_call::<$place> as *const () as usize),*] };
    }
    functions_for!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
}

/// The place of the last word of a decoy that `call` called.
fn called<R>(call: impl FnOnce() -> R) -> Option<usize> {
    CALLED.set(None);
    call();
    CALLED.get()
}

/// The host's layout, if all that a layout does not describe is as in every known host.
///
/// # Safety
/// The functions are those of a ggml with a plugin API that we know, and `tensor` is one of its tensors.
pub unsafe fn measure(host: &Functions, api: i32, mut tensor: Tensor) -> Option<Layout> {
    let words = decoy();
    let decoy = words.as_ptr() as Object;
    // The place of a word that an accessor returned.
    let place_of = |value| words.iter().position(|&word| word == value);
    let mut bytes = [0u8; 4];
    // SAFETY: each of these functions only passes its arguments on to a slot, or returns a field.
    unsafe {
        let buffer = (host.backend_buffer_init)(decoy, Slots(words), 0, 1 << 10);
        let buffer_slots = (0..WORDS).find(|&place| word(buffer, place) != words[place]).unwrap_or(WORDS);
        (tensor.buffer, tensor.data) = (buffer, bytes.as_mut_ptr());
        let mut layout = Layout {
            api,
            buffer_type_slots: place_of((host.backend_buft_get_device)(decoy))?,
            get_alignment: called(|| (host.backend_buft_get_alignment)(decoy))?,
            buffer_slots,
            clear: called(|| (host.backend_buffer_clear)(buffer, 0))?,
            backend_slots: place_of((host.backend_get_device)(decoy))?,
            graph_compute: called(|| (host.backend_graph_compute_async)(decoy, &Graph::EMPTY))?,
        };
        // A backend's identifier comes before its slots.
        layout.backend_slots = layout.backend_slots.checked_sub(1)?;
        layout.graph_compute = layout.graph_compute.checked_sub(1)?;

        let [create_plan, free_plan, compute_plan, _] = backend::computing(&layout);
        let (tensor, data) = (&raw mut tensor, bytes.as_mut_ptr().cast());
        let places = [
            (registration::GET_DEVICE, called(|| (host.backend_reg_dev_get)(decoy, 0))),
            (registration::GET_PROC_ADDRESS, called(|| (host.backend_reg_get_proc_address)(decoy, c"".as_ptr()))),
            (device::INIT_BACKEND, called(|| (host.backend_dev_init)(decoy, null()))),
            (device::SUPPORTS_OP, called(|| (host.backend_dev_supports_op)(decoy, tensor))),
            (device::SUPPORTS_BUFFER_TYPE, called(|| (host.backend_dev_supports_buft)(decoy, decoy))),
            (device::REGISTRATION, place_of((host.backend_dev_backend_reg)(decoy))),
            (buffer_type::GET_NAME, called(|| (host.backend_buft_name)(decoy))),
            (buffer_type::ALLOC_BUFFER, called(|| (host.backend_buft_alloc_buffer)(decoy, 64))),
            (buffer::GET_BASE, called(|| (host.backend_buffer_get_base)(buffer))),
            (buffer::INIT_TENSOR, called(|| (host.backend_buffer_init_tensor)(buffer, tensor))),
            (buffer::MEMSET_TENSOR, called(|| (host.backend_tensor_memset)(tensor, 0, 0, 4))),
            (buffer::SET_TENSOR, called(|| (host.backend_tensor_set)(tensor, data, 0, 4))),
            (buffer::GET_TENSOR, called(|| (host.backend_tensor_get)(tensor, data, 0, 4))),
            (buffer::FREE, called(|| (host.backend_buffer_free)(buffer))),
            (create_plan, called(|| (host.backend_graph_plan_create)(decoy, &Graph::EMPTY))),
            (free_plan, called(|| (host.backend_graph_plan_free)(decoy, decoy))),
            (compute_plan, called(|| (host.backend_graph_plan_compute)(decoy, decoy))),
            (backend::FREE, called(|| (host.backend_free)(decoy))),
        ];
        places.iter().all(|&(expected, found)| found == Some(expected)).then_some(layout)
    }
}
