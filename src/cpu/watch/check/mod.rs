//! Checks each step of a graph while it runs.
//!
//! Every node is compared with the reference path, which reads the same inputs and writes memory of its own. A fused step
//! first runs node by node in that way. Its memory is then put back, and it has to give the same values as one step. So no
//! error is carried from one node into the check of the next. A [`Peer`] takes the place of the reference path.

mod compare;
mod peer;

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use self::compare::{Bound, Snapshot};
pub use self::peer::{Peer, set_peer};
use crate::cpu::planner::{self, Step, is_computed};
use crate::error::{Error, Result};
use crate::graph::GraphRef;
use crate::kernel::matmul::Strips;
use crate::kernel::{Exec, Node, RawView, Scratch, View};
use crate::ops;
use crate::tensor::{Op, TensorRef};

static CHECKED_STEPS: AtomicU64 = AtomicU64::new(0);

/// Runs `step`, and fails if a result is off.
#[cold]
pub fn run_checked(graph: GraphRef, step: &Step, exec: &Exec) -> Result<()> {
    let first = graph.node(step.nodes.start);
    // These do more than write a result, so they cannot run twice.
    if first.op().calls_client() || first.op() == Op::Sleep || ops::def(first.op()).state != 0 {
        return step.run(graph, exec);
    }
    match step.is_alone() {
        true => check_node(first, exec),
        false => check_fused(graph, step, exec),
    }
    .inspect(|()| _ = CHECKED_STEPS.fetch_add(1, Ordering::Relaxed))
}

/// Runs one node.
fn check_node(node: TensorRef, exec: &Exec) -> Result<()> {
    let run = || {
        if let Some(peer) = Peer::of_thread() {
            return peer.compare(node, exec);
        }
        // Some ops write only a part of their result.
        let mut wanted = snapshot(node, exec)?;
        // SAFETY: the sources are those of a node whose turn it is, and the snapshot is private.
        exec.as_reference(|| unsafe { planner::run_into(node, wanted.view_mut().raw(), exec) })?;
        planner::run_alone(node, exec)?;
        let (found, bound) = (snapshot(node, exec)?, Bound::of_kernel(node, exec));
        if found.first_difference(&wanted, bound)?.is_none() {
            return Ok(());
        }
        let difference = found.first_difference(&wanted, bound.with_terms(magnitude_of_terms(node, exec)?))?;
        difference.map_or(Ok(()), |difference| Err(failure(&[node], "the reference path", &difference)))
    };
    run().map_err(|error| planner::blame(node, error))
}

fn check_fused(graph: GraphRef, step: &Step, exec: &Exec) -> Result<()> {
    let places: Vec<_> = step.nodes.clone().filter(|&place| is_computed(graph.node(place))).collect();
    let nodes: Vec<_> = places.iter().map(|&place| graph.node(place)).collect();
    let views = nodes.iter().map(|&node| RawView::of(node)).collect::<Result<Vec<_>>>()?;
    let stays = |&index: &usize| !views[index + 1..].iter().any(|later| later.overlaps(&views[index]));
    let (written, unwritten): (Vec<_>, Vec<_>) =
        (0..nodes.len()).filter(stays).partition(|&index| step.writes(places[index]));
    for reader in graph.nodes().skip(step.nodes.end).filter(|&node| is_computed(node)) {
        let is_read = |node: &TensorRef| reader.sources().any(|source| source.base() == *node);
        if let Some(node) = unwritten.iter().map(|&index| nodes[index]).find(is_read) {
            let difference = format!("it leaves {node} unwritten, which {reader} reads");
            return Err(planner::blame(node, failure(&nodes, "its nodes one by one", &difference)));
        }
    }
    let (mut before, mut size, mut terms) = (Vec::new(), 0f32, 0f32);
    let is_reordered = matches!(nodes[0].op(), Op::Im2col | Op::Im2col3d);
    for (index, &node) in nodes.iter().enumerate() {
        before.push(snapshot(node, exec)?);
        if is_reordered {
            terms = terms.max(magnitude_of_terms(node, exec)?);
        }
        check_node(node, exec)?;
        if is_reordered && index > 0 {
            size = size.max(snapshot(node, exec)?.size()?);
        }
    }
    let wanted = written.into_iter().map(|index| Ok((nodes[index], snapshot(nodes[index], exec)?)));
    let wanted = wanted.collect::<Result<Vec<_>>>()?;
    for (&node, earlier) in nodes.iter().zip(before).rev() {
        restore(node, &earlier, exec)?;
    }

    step.run(graph, exec)?;
    for (node, wanted) in wanted {
        let bound = if is_reordered { Bound::of_sums(node, size).with_terms(terms) } else { Bound::EXACT };
        if let Some(difference) = snapshot(node, exec)?.first_difference(&wanted, bound)? {
            let failure = failure(&nodes, "its nodes one by one", &difference);
            match Peer::of_thread() {
                Some(peer) => peer.note(f64::INFINITY, false, failure.to_string()),
                None => return Err(planner::blame(node, failure)),
            }
        }
    }
    Ok(())
}

/// For a product or a convolution, about the sum of the magnitudes of the terms of one element. Otherwise zero.
fn magnitude_of_terms(node: TensorRef, exec: &Exec) -> Result<f32> {
    let (Some(weights), Some(inputs)) = (node.src(0), node.src(1)) else { return Ok(0.0) };
    let count: usize = match node.op() {
        Op::MulMat | Op::MulMatId => weights.shape()[0],
        Op::OutProd => weights.shape()[1],
        Op::Conv2d | Op::Conv2dDw | Op::Conv3d | Op::ConvTranspose1d | Op::ConvTranspose2d => {
            weights.shape()[..3].iter().product()
        }
        _ => return Ok(0.0),
    };
    let size = |tensor: TensorRef| match Strips::holds(tensor) {
        true => {
            let mut plain = Scratch::<u8>::new(tensor.layout().span())?;
            let (strips, offset) = Strips::of(tensor);
            // SAFETY: a tensor's span lies inside its base, and no node is running.
            unsafe { strips.read(offset, &mut plain) };
            Snapshot::of(exec, View::over_bytes(&plain, tensor.layout()))?.size()
        }
        false => snapshot(tensor, exec)?.size(),
    };
    Ok(count as f32 * size(weights)? * size(inputs)?)
}

fn snapshot(node: TensorRef, exec: &Exec) -> Result<Snapshot> {
    // SAFETY: the CPU's graphs lie in host memory, and no node is running.
    Snapshot::of(exec, unsafe { RawView::of(node)?.readable() })
}

fn restore(node: TensorRef, earlier: &Snapshot, exec: &Exec) -> Result<()> {
    // SAFETY: it is the result of a node whose turn it is.
    exec.copy(earlier.view(), unsafe { Node::new(exec, node, RawView::of(node)?, 0) }.1)
}

/// Lists the tensors with their addresses, since most such faults are overlaps.
fn failure(nodes: &[TensorRef], standard: &str, difference: &str) -> Error {
    let at = |tensor: TensorRef| format!("{tensor} at {:p}", tensor.data());
    let lines = nodes.iter().map(|&node| {
        let sources: Vec<_> = node.sources().map(at).collect();
        format!("\n  {} = {} of {}", at(node), ops::describe(node).to_string_lossy(), sources.join(", "))
    });
    error!("GGML_RS_CHECK: the step differs from {standard}: {difference}{}", lines.collect::<String>())
}

/// Writes to standard error, since a client's log callback may be gone by now.
pub extern "C" fn report() {
    let steps = CHECKED_STEPS.load(Ordering::Relaxed);
    let _ = writeln!(std::io::stderr(), "ggml-rs: GGML_RS_CHECK: {steps} steps agreed with the reference path");
}
