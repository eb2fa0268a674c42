//! Copies of a host's tensors that the core can read. They share the data. The host's own structs are never changed,
//! since programs compare their op numbers with the host's constants.

use std::ffi::c_int;
use std::ptr::null_mut;

use bumpalo::Bump;
use rustc_hash::FxHashMap;

use crate::abi::{FLAG_COMPUTE, KNOWN_FLAGS, Tensor};
use crate::device::Guest;
use crate::generations::Rule;
use crate::repack::Repacked;

/// What stands for a type that the core does not know. Nothing reads such a tensor, but the planner may look at it.
const TYPE_I8: c_int = 24;

/// Memory that is reused from graph to graph.
#[derive(Default)]
pub struct Arena {
    memory: Bump,
    images: FxHashMap<usize, Image>,
}

// SAFETY: the images point into the arena's own memory, and mean nothing once their mirror is gone.
unsafe impl Send for Arena {}

/// The core's copy of one tensor.
#[derive(Clone, Copy)]
pub struct Image {
    pub tensor: *mut Tensor,
    /// Whether the core knows its type, and can reach its memory.
    pub is_usable: bool,
    rule: Option<&'static Rule>,
}

/// A node as the core would see it.
pub struct Node {
    pub tensor: *mut Tensor,
    pub place: Place,
}

/// Who computes a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// There is nothing to compute.
    Either,
    Core,
    Host,
}

pub struct Mirror<'a> {
    guest: &'static Guest,
    memory: &'a Bump,
    /// By the address of the host's tensor.
    images: &'a mut FxHashMap<usize, Image>,
}

impl<'a> Mirror<'a> {
    pub fn new(guest: &'static Guest, arena: &'a mut Arena) -> Self {
        arena.memory.reset();
        arena.images.clear();
        Self { guest, memory: &arena.memory, images: &mut arena.images }
    }

    /// The image has no sources yet.
    pub fn image(&mut self, tensor: &Tensor) -> Image {
        if let Some(&image) = self.images.get(&tensor.as_ptr().addr()) {
            return image;
        }
        let host = &self.guest.host;
        let base = tensor.view_source().map(|base| self.image(base));
        let copy = self.memory.alloc(*tensor);
        copy.sources = [null_mut(); _];
        copy.view_source = base.map_or(null_mut(), |base| base.tensor);
        if !host.flags_computed_nodes {
            copy.flags |= FLAG_COMPUTE;
        }
        let rule = host.vocabulary.renumber(copy);
        let knows_type = host.types.contains(tensor.dtype);
        if !knows_type {
            copy.dtype = TYPE_I8;
        }
        let is_reachable = self.replace_buffer(copy);
        let is_usable = knows_type && is_reachable && base.is_none_or(|base| base.is_usable);
        let image = Image { tensor: copy, is_usable, rule };
        self.images.insert(tensor.as_ptr().addr(), image);
        image
    }

    /// Puts one of the core's buffers in the place of the host's. Returns whether the core can reach the memory.
    fn replace_buffer(&self, copy: &mut Tensor) -> bool {
        let (host, buffer) = (&self.guest.host, copy.buffer);
        if self.guest.repacks(buffer) {
            copy.buffer = Repacked::of(buffer).map_or(host.core.empty_repack_buffer, |own| own.inner);
            return true;
        }
        copy.extra = 0;
        if buffer == 0 {
            return true;
        }
        // SAFETY: a live tensor's buffer is live.
        let (usage, is_host) = unsafe {
            (
                (host.backend_buffer_get_usage)(buffer),
                (host.backend_buft_is_host)((host.backend_buffer_get_type)(buffer)),
            )
        };
        let stand_ins = &host.core.buffer_by_usage;
        copy.buffer = *stand_ins.get(usage as usize).unwrap_or(&stand_ins[0]);
        is_host
    }

    /// Mirrors `node` with its sources, and decides who computes it.
    pub fn node(&mut self, node: &Tensor) -> Node {
        let image = self.image(node);
        let mut is_usable = image.is_usable;
        let sources = std::array::from_fn(|index| {
            let source = node.source(index).map(|source| self.image(source));
            is_usable &= source.is_none_or(|source| source.is_usable);
            source.map_or(null_mut(), |source| source.tensor)
        });
        // SAFETY: the image lives in the arena, and no other reference to it is in use.
        let copy = unsafe { &mut *image.tensor };
        copy.sources = sources;
        let core = self.guest.host.core;
        let place = match image.rule.filter(|rule| node.flags & !KNOWN_FLAGS == 0 && rule.covers(copy)) {
            Some(rule) if rule.computes_nothing() => Place::Either,
            Some(rule) if is_usable && rule.adapter.is_none_or(|adapt| adapt(copy, self.memory.alloc(*copy))) => {
                // SAFETY: the node and its sources are in the core's numbering.
                if unsafe { (core.backend_dev_supports_op)(core.device, copy) } { Place::Core } else { Place::Host }
            }
            _ => Place::Host,
        };
        Node { tensor: image.tensor, place }
    }
}
