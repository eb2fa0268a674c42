//! Has the core compare each node with the host's own kernels, on the same inputs.

use std::ffi::{CStr, c_char};
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Trial, Way};
use crate::abi::{Graph, Status, TYPE_F32, Tensor};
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

/// Calls `compute` with `node`, or for attention with a copy that reads its keys and values as F32. Hosts round the queries
/// to the type of the keys, and older ones sum F16 values in F16. Those errors can outgrow any bound.
pub fn at_its_most_precise(host: &Host, node: &Tensor, compute: impl FnOnce(*mut Tensor) -> Status) -> Status {
    if host.vocabulary.op_name(node.op) != "FLASH_ATTN_EXT" {
        return compute(node.as_ptr());
    }
    let (mut copy, mut caches) = (*node, [1, 2].map(|index| as_floats(host, node.source(index)?)));
    for (source, cache) in copy.sources[1..].iter_mut().zip(&mut caches) {
        cache.iter_mut().for_each(|(wide, _)| *source = wide);
    }
    compute(&raw mut copy)
}

/// A tensor with the values of `cache` as F32, and its memory.
fn as_floats(host: &Host, cache: &Tensor) -> Option<(Tensor, Vec<f32>)> {
    // SAFETY: it is the type of one of the host's tensors.
    let traits = unsafe { &*(host.get_type_traits)(cache.dtype) };
    let ([len, keys, heads, _], strides) = (cache.shape.map(|len| len as usize), cache.strides);
    let to_float = traits.to_float.filter(|_| strides[0] == traits.block_bytes && len > 0)?;
    let mut floats = vec![0f32; cache.elements() as usize];
    for (index, row) in floats.chunks_mut(len).enumerate() {
        let offset =
            index % keys * strides[1] + index / keys % heads * strides[2] + index / (keys * heads) * strides[3];
        // SAFETY: the row lies inside the tensor, whose memory the core can reach.
        unsafe { to_float(cache.data.add(offset).cast(), row.as_mut_ptr(), len as i64) };
    }
    let strides = [1, len, len * keys, len * keys * heads].map(|elements| 4 * elements);
    Some((Tensor { dtype: TYPE_F32, strides, data: floats.as_mut_ptr().cast(), ..*cache }, floats))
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
