//! Compares nodes with the kernels of another ggml, the *peer*. The guest backend sets one for `ggml-rs check`.

use std::cell::Cell;
use std::ffi::{c_char, c_void};

use super::compare::Snapshot;
use super::{restore, snapshot};
use crate::cpu::planner;
use crate::error::Result;
use crate::kernel::Exec;
use crate::log::c_text;
use crate::ops;
use crate::tensor::{Op, TensorRef};

/// How far a row may lie from the peer's where each library rounds the operands in its own way, and elsewhere.
const ROUNDED: f64 = 0.1;
const UNROUNDED: f64 = 0.01;

/// `guest/src/trial/comparison.rs` has the same struct.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Peer {
    data: *mut c_void,
    /// Computes a node in its own memory, and returns whether it could.
    compute: extern "C-unwind" fn(*mut c_void, TensorRef) -> bool,
    /// Hears how far a result lies from the wanted one, whether that is near enough, and what was computed.
    note: extern "C-unwind" fn(*mut c_void, f64, bool, *const c_char),
}

thread_local!(static PEER: Cell<Option<Peer>> = const { Cell::new(None) });

/// Sets the peer for the calling thread's graphs, or with null ends the comparison.
pub extern "C-unwind" fn set_peer(peer: Option<&Peer>) {
    PEER.set(peer.copied());
}

impl Peer {
    pub fn of_thread() -> Option<Self> {
        PEER.get()
    }

    /// Runs one node on both libraries, from the same inputs. Our result stays.
    pub(super) fn compare(&self, node: TensorRef, exec: &Exec) -> Result<()> {
        let before = snapshot(node, exec)?;
        let theirs = (self.compute)(self.data, node).then(|| snapshot(node, exec)).transpose()?;
        restore(node, &before, exec)?;
        drop(before);
        planner::run_alone(node, exec)?;
        let Some(theirs) = theirs else { return Ok(()) };
        let (ours, rounds) = (snapshot(node, exec)?, rounds_operands(node));
        let distance = match node.src(0).filter(|_| matches!(node.op(), Op::Argmax | Op::Argsort | Op::TopK)) {
            // Of equal values, either may come first.
            Some(values) => {
                let values = snapshot(values, exec)?;
                let picked = |indices: &Snapshot| values.picked_by(indices, node.op() == Op::TopK);
                if picked(&ours)? == picked(&theirs)? { 0.0 } else { f64::INFINITY }
            }
            None => ours.distance_from(&theirs, rounds)?,
        };
        let sources: Vec<_> = node.sources().map(|source| source.to_string()).collect();
        let what = format!("{} of {}", ops::describe(node).to_string_lossy(), sources.join(", "));
        self.note(distance, distance <= if rounds { ROUNDED } else { UNROUNDED }, what);
        Ok(())
    }

    pub(super) fn note(&self, distance: f64, agrees: bool, what: String) {
        (self.note)(self.data, distance, agrees, c_text(what).as_ptr());
    }
}

/// Whether either library may round the operands of `node` to 8 or 16 bits, sum in 16, or round the result to 8 or fewer.
fn rounds_operands(node: TensorRef) -> bool {
    use Op::*;
    let is_narrow = |tensor: TensorRef| tensor.dtype() != crate::dtype::Type::F32 && !tensor.dtype().is_integer();
    let sums_products = matches!(
        node.op(),
        MulMat
            | MulMatId
            | OutProd
            | FlashAttnExt
            | LightningIndexer
            | Conv2d
            | Conv3d
            | ConvTranspose1d
            | ConvTranspose2d
    );
    node.dtype().is_quantized() || sums_products && node.sources().any(is_narrow)
}
