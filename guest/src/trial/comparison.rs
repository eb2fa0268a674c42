//! Has the core compare each node with the host's own kernels, on the same inputs.

use std::ffi::{CStr, c_char};
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Trial, Way};
use crate::abi::{Graph, Status, TYPE_F16, TYPE_F32, Tensor};
use crate::core::Core;
use crate::host::Host;

/// The core's `Peer`, in `src/cpu/watch/check/peer.rs`.
#[repr(C)]
pub struct Peer<'a, 'b> {
    data: *mut Comparison<'b>,
    compute: extern "C" fn(&'a mut Comparison<'b>, *mut Tensor) -> bool,
    note: unsafe extern "C" fn(&'a mut Comparison<'b>, f64, bool, *const c_char),
}

struct Comparison<'a> {
    trial: &'static Trial,
    on_host: &'a dyn Fn(*mut Tensor) -> bool,
    nodes: u64,
    /// The largest distance that was near enough, and of which node.
    farthest: (f64, String),
    has_differed: bool,
}

/// Comparing is slow, so of graphs that are alike we take the first, the second, the fourth, the eighth and so on.
///
/// # Safety
/// The nodes are live.
pub unsafe fn is_due(graph: &Graph) -> bool {
    static SEEN: Mutex<Option<FxHashMap<u64, u64>>> = Mutex::new(None);
    if !Trial::is(Way::Compared) {
        return false;
    }
    let mut likeness = FxHasher::default();
    // SAFETY: the caller's promise.
    for node in graph.nodes().iter().map(|&node| unsafe { &*node }) {
        for tensor in node.sources().chain([node]) {
            (tensor.op, tensor.dtype, tensor.shape.map(i64::leading_zeros)).hash(&mut likeness);
        }
    }
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    let count = seen.get_or_insert_default().entry(likeness.finish()).or_default();
    *count += 1;
    count.is_power_of_two()
}

/// Runs `compute`, a call of the core. `on_host` computes the original of an image, and says whether it could.
pub fn comparing(core: &Core, on_host: &dyn Fn(*mut Tensor) -> bool, compute: impl FnOnce() -> Status) -> Status {
    let Some(trial) = Trial::get() else { return compute() };
    let mut comparison = Comparison { trial, on_host, nodes: 0, farthest: Default::default(), has_differed: false };
    let peer = Peer { data: &raw mut comparison, compute: compute_on_host, note };
    (core.set_peer)(Some(&peer));
    let status = compute();
    (core.set_peer)(None);
    trial.note(&[&"compared", &comparison.nodes, &comparison.farthest.0, &comparison.farthest.1]);
    status
}

/// Calls `compute` with `node`, or for attention with a copy that reads its values as F32. Older hosts sum F16 values in
/// F16, and over a long context their error would outgrow any bound.
pub fn at_its_most_precise(host: &Host, node: &Tensor, compute: impl FnOnce(*mut Tensor) -> Status) -> Status {
    let is_attention = host.vocabulary.op_name(node.op) == "FLASH_ATTN_EXT";
    let values = node.source(2).filter(|values| is_attention && values.dtype == TYPE_F16 && values.strides[0] == 2);
    // SAFETY: every host has this type.
    let (Some(values), Some(to_float)) = (values, unsafe { (*(host.get_type_traits)(TYPE_F16)).to_float }) else {
        return compute(node.as_ptr());
    };
    let ([len, keys, heads, _], strides) = (values.shape.map(|len| len as usize), values.strides);
    let mut floats = vec![0f32; values.elements() as usize];
    for (index, row) in floats.chunks_mut(len).enumerate() {
        let offset =
            index % keys * strides[1] + index / keys % heads * strides[2] + index / (keys * heads) * strides[3];
        // SAFETY: the core is computing this node, so the row lies in plain memory.
        unsafe { to_float(values.data.add(offset).cast(), row.as_mut_ptr(), len as i64) };
    }
    let (strides, data) =
        ([1, len, len * keys, len * keys * heads].map(|elements| 4 * elements), floats.as_mut_ptr().cast());
    let (mut wide, mut copy) = (Tensor { dtype: TYPE_F32, strides, data, ..*values }, *node);
    copy.sources[2] = &raw mut wide;
    compute(&raw mut copy)
}

extern "C" fn compute_on_host(comparison: &mut Comparison, image: *mut Tensor) -> bool {
    (comparison.on_host)(image)
}

unsafe extern "C" fn note(comparison: &mut Comparison, distance: f64, agrees: bool, what: *const c_char) {
    // SAFETY: the core passes a terminated text.
    let what = unsafe { CStr::from_ptr(what) }.to_string_lossy();
    comparison.nodes += 1;
    if !agrees && !std::mem::replace(&mut comparison.has_differed, true) {
        comparison.trial.note(&[&"differs", &distance, &what]);
    } else if agrees && distance > comparison.farthest.0 {
        comparison.farthest = (distance, what.into());
    }
}
