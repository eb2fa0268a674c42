//! The structs that all known hosts lay out alike. `host::recognise` checks them against the host at hand.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

/// The address of something whose layout depends on the host, or is private to it: a backend, a buffer, a context.
pub type Object = usize;
pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const FAILED: Status = -1;

pub const USAGE_WEIGHTS: c_int = 1;
pub const FLAG_OUTPUT: i32 = 2;
pub const FLAG_COMPUTE: i32 = 16;
pub const KNOWN_FLAGS: i32 = 2 * FLAG_COMPUTE - 1;
pub const TYPE_F32: c_int = 0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub dtype: c_int,
    pub buffer: Object,
    pub shape: [i64; 4],
    pub strides: [usize; 4],
    pub op: c_int,
    pub params: [i32; 16],
    pub flags: i32,
    pub sources: [*mut Tensor; 10],
    pub view_source: *mut Tensor,
    pub view_offset: usize,
    pub data: *mut u8,
    pub name: [u8; 64],
    pub extra: usize,
    pub padding: [u8; 8],
}

impl Tensor {
    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn source(&self, index: usize) -> Option<&Self> {
        // SAFETY: a reference is only made to a live tensor, whose sources are live too.
        unsafe { self.sources[index].as_ref() }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Self> {
        (0..self.sources.len()).filter_map(|index| self.source(index))
    }

    pub fn view_source(&self) -> Option<&Self> {
        // SAFETY: as for the sources.
        unsafe { self.view_source.as_ref() }
    }

    /// The tensor that owns this one's memory.
    pub fn base(&self) -> &Self {
        self.view_source().unwrap_or(self)
    }

    pub fn as_ptr(&self) -> *mut Self {
        std::ptr::from_ref(self).cast_mut()
    }
}

/// The fields of a graph that every host has.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Graph {
    pub size: c_int,
    pub node_count: c_int,
    pub leaf_count: c_int,
    pub nodes: *const *mut Tensor,
    pub gradients: [usize; 2],
    pub leafs: usize,
    /// How often each tensor of the set is a source, by its slot.
    pub use_counts: *mut i32,
    pub slots: usize,
    /// A bit for each slot of the set.
    pub taken: *mut u32,
    pub keys: *mut *mut Tensor,
    pub order: c_int,
}

/// Some of a graph's nodes. Later hosts have more fields, for which zero means "unknown".
#[repr(C)]
pub struct GraphSlice {
    pub graph: Graph,
    later_fields: [usize; 16],
}

impl Graph {
    pub const EMPTY: Self = Self {
        size: 0,
        node_count: 0,
        leaf_count: 0,
        nodes: std::ptr::null(),
        gradients: [0; 2],
        leafs: 0,
        use_counts: null_mut(),
        slots: 0,
        taken: null_mut(),
        keys: null_mut(),
        order: 0,
    };

    pub fn nodes(&self) -> &[*mut Tensor] {
        match usize::try_from(self.node_count) {
            // SAFETY: a reference is only made to a live graph.
            Ok(count @ 1..) => unsafe { std::slice::from_raw_parts(self.nodes, count) },
            _ => &[],
        }
    }

    /// A graph of `nodes` with this one's use counts. It is valid while `nodes` is.
    pub fn with_nodes(&self, nodes: &[*mut Tensor]) -> GraphSlice {
        let Self { use_counts, slots, taken, keys, order, .. } = *self;
        let (node_count, nodes) = (nodes.len() as c_int, nodes.as_ptr());
        let graph = Self { node_count, nodes, use_counts, slots, taken, keys, order, ..Self::EMPTY };
        GraphSlice { graph, later_fields: [0; 16] }
    }

    /// The slot of the set that holds `tensor` or is free for it, and whether it is taken.
    fn slot(&self, tensor: *mut Tensor) -> Option<(usize, bool)> {
        let home = (tensor.addr() >> 4).checked_rem(self.slots).filter(|_| !self.use_counts.is_null())?;
        // SAFETY: the arrays have an entry for each slot, and a taken slot has a key.
        (home..self.slots).chain(0..home).find_map(|slot| unsafe {
            let taken = *self.taken.add(slot / 32) >> (slot % 32) & 1 == 1;
            (!taken || *self.keys.add(slot) == tensor).then_some((slot, taken))
        })
    }

    pub fn use_count(&self, tensor: *mut Tensor) -> Option<i32> {
        // SAFETY: the slot is in range.
        self.slot(tensor).filter(|&(_, taken)| taken).map(|(slot, _)| unsafe { *self.use_counts.add(slot) })
    }
}

/// `struct ggml_cplan`. Hosts with reference kernels have a `bool` after it that selects them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Plan {
    pub work_size: usize,
    pub work_data: usize,
    pub threads: c_int,
    pub pool: Object,
    pub abort: [usize; 2],
}

/// The context of the host's CPU backend, where its setters leave their values. The same `bool` may follow.
#[repr(C)]
pub struct CpuContext {
    pub threads: c_int,
    pub pool: Object,
    pub work_data: usize,
    pub work_size: usize,
    pub abort: [usize; 2],
}

/// `struct ggml_threadpool_params`.
#[repr(C)]
pub struct PoolParams {
    pub cpu_mask: [bool; 512],
    pub threads: c_int,
    pub rest: [u32; 3],
}

#[repr(C)]
pub struct InitParams {
    pub size: usize,
    pub memory: usize,
    pub no_alloc: bool,
}

/// The start of `struct ggml_type_traits`.
#[repr(C)]
pub struct TypeTraits {
    pub name: *const c_char,
    pub block_len: i64,
    pub interleave: i64,
    pub block_bytes: usize,
    pub is_quantized: bool,
    pub to_float: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
}

/// A backend object as machine words, with room to spare. Most are *slots*: function pointers, of which 0 is "none".
pub type Words = [usize; WORDS];
pub const WORDS: usize = 32;

/// A table of slots that is passed by value. A host reads as many as it has.
#[repr(C)]
pub struct Slots(pub Words);

/// # Safety
/// `object` has at least `count` words.
pub unsafe fn copy_words(object: Object, count: usize) -> Words {
    // SAFETY: the caller's promise.
    std::array::from_fn(|index| if index < count { unsafe { word(object, index) } } else { 0 })
}

/// # Safety
/// `object` has such a word.
pub unsafe fn word(object: Object, index: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *(object as *const usize).add(index) }
}

/// # Safety
/// `text` is null, or a terminated string that stays.
pub unsafe fn text(text: *const c_char) -> Option<&'static str> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok())?
}

const _: () = assert!(size_of::<Tensor>() == 336 && size_of::<Graph>() == 88 && size_of::<PoolParams>() == 528);
