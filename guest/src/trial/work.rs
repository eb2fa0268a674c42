//! How much there is to do in a graph. Two runs of a program may sample other tokens, so times are compared per work.

use crate::abi::Graph;
use crate::generations::is_view;
use crate::host::Host;

pub struct Work {
    /// The multiplications of its matrix products, and the elements of its other nodes.
    pub amount: f64,
    pub is_single_token: bool,
}

impl Work {
    /// # Safety
    /// The nodes are live tensors of `host`.
    pub unsafe fn of(host: &Host, graph: &Graph) -> Self {
        // For several tokens, and for one.
        let mut amounts = [0.0; 2];
        // SAFETY: the caller's promise.
        for node in graph.nodes().iter().map(|&node| unsafe { &*node }) {
            let (op, Some(first)) = (host.vocabulary.op_name(node.op), node.source(0)) else { continue };
            let products = node.elements() as f64 * first.shape[0] as f64;
            let (amount, tokens) = match op {
                "MUL_MAT" => (products, node.shape[1]),
                "MUL_MAT_ID" => (products, node.shape[2]),
                _ if is_view(op) => continue,
                // One of the two may be a whole cache or table, of which little is touched.
                _ => (node.elements().min(first.elements()) as f64, node.shape[1..].iter().product()),
            };
            amounts[usize::from(tokens == 1)] += amount;
        }
        Self { amount: amounts[0] + amounts[1], is_single_token: amounts[1] > amounts[0] }
    }
}
