//! Describes the splits, for `GGML_SCHED_DEBUG`.

use super::assign::Assignment;
use super::split::Splits;
use super::{Lane, is_view_op};
use crate::ops::describe;
use crate::tensor::{TensorFlag, TensorRef};

/// A line for each split and its inputs, and with `nodes` one for each of its ops and their sources.
pub fn describe_splits(lanes: &[Lane], assignment: &Assignment, splits: &Splits, nodes: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, split) in splits.list.iter().enumerate() {
        let (backend, transfers) = (lanes[split.lane].backend, &splits.transfers[split.transfers.clone()]);
        let inputs: String = transfers.iter().map(|transfer| format!(" [{}]", sized(transfer.source))).collect();
        lines.push(format!("\n## SPLIT #{number}: {backend} # {} inputs{inputs}", transfers.len()));
        let graph = split.graph.borrow_mut().handle();
        for (index, node) in split.nodes.clone().zip(graph.nodes()).filter(|&(_, node)| nodes && !is_view_op(node)) {
            let located = |tensor| {
                let lane = assignment.get(tensor).unwrap_or(split.lane);
                format!(" {} [{}]", sized(tensor), lanes[lane].backend)
            };
            let (op, sources) = (describe(node).to_string_lossy(), node.sources().map(located).collect::<String>());
            let (uses, computed) = (graph.use_count(node).unwrap_or(0), u8::from(node.has(TensorFlag::Compute)));
            lines.push(format!("node #{index:3} ({op:>10}):{} use={uses},c={computed}:{sources}", located(node)));
        }
    }
    lines
}

fn sized(tensor: TensorRef) -> String {
    let (name, kib) = (tensor.name(), tensor.nbytes() >> 10);
    if kib < 1024 { format!("{name} ({kib}K)") } else { format!("{name} ({}M)", kib >> 10) }
}
