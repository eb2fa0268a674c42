//! Which names a node reads, and an order in which each is defined before that.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};

use super::proto::{Graph, Node};
use crate::error::Result;

/// The names that a node's subgraphs take from the graphs around them.
pub fn captures(node: &Node) -> BTreeSet<&str> {
    node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()).flat_map(free_names).collect()
}

fn reads(node: &Node) -> impl Iterator<Item = &str> {
    node.inputs.iter().map(String::as_str).chain(captures(node)).filter(|name| !name.is_empty())
}

fn free_names(graph: &Graph) -> Vec<&str> {
    let given = graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|each| &each.name));
    let own: HashSet<_> = given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).map(String::as_str).collect();
    let read = graph.nodes.iter().flat_map(reads).chain(graph.outputs.iter().map(|output| &*output.name));
    read.filter(|name| !own.contains(name)).collect()
}

/// The file's own order, as far as that is possible.
pub fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut makers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(makers.insert(name.as_str(), index).is_none(), BadFile: "two outputs are named '{name}'");
        }
    }
    let (mut readers, mut awaited) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for &maker in reads(node).filter_map(|name| makers.get(name)) {
            readers[maker].push(index);
            awaited[index] += 1;
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| awaited[index] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&nodes[index]);
        for &reader in &readers[index] {
            awaited[reader] -= 1;
            ready.extend((awaited[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match awaited.iter().position(|&count| count > 0) {
        Some(index) => bail!(BadFile: "the graph has a cycle, which node '{}' depends on", label(&nodes[index])),
        None => Ok(order),
    }
}

/// What messages and profiles call a node.
pub fn label(node: &Node) -> &str {
    [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty()).unwrap_or(&node.operator)
}
