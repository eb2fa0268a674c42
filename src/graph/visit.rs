//! Lists a tensor's ancestors depth first, on a stack of its own, so that a long chain cannot overflow the thread's.

use std::io::Write;

use super::GraphRef;
use crate::error::Result;
use crate::sys::memory::{try_push, try_reserve};
use crate::tensor::{MAX_SRC, Op, TensorFlag, TensorRef};

impl GraphRef {
    /// Appends `root` and those of its ancestors that are missing. With `compute`, backends will compute them all.
    pub fn expand(self, root: TensorRef, compute: bool) -> Result<()> {
        if compute {
            mark_for_compute(root)?;
        }
        // Each entry is a tensor and how many of its source slots have been visited.
        let mut stack = Vec::new();
        if self.enter(root)?.1 {
            stack.push((root, 0));
        }
        let reversed = self.visits_right_to_left();
        while let Some((tensor, visited)) = stack.last_mut() {
            let next = (*visited..MAX_SRC)
                .find_map(|turn| Some((turn, tensor.src(if reversed { MAX_SRC - 1 - turn } else { turn })?)));
            let Some((turn, source)) = next else {
                self.append(*tensor)?;
                stack.pop();
                continue;
            };
            *visited = turn + 1;
            let (slot, new) = self.enter(source)?;
            self.set_slot_uses(slot, self.slot_uses(slot) + 1);
            if new {
                try_push(&mut stack, (source, 0))?;
            }
        }
        Ok(())
    }

    fn enter(self, tensor: TensorRef) -> Result<(usize, bool)> {
        let full = |_| error!(OutOfMemory: "the graph is full at size {} and cannot take {tensor}; make it with ggml_new_graph_custom and a larger size", self.size());
        let (slot, new) = self.visited().insert(tensor.checked()?).map_err(full)?;
        if new {
            self.set_slot_uses(slot, 0);
        }
        Ok((slot, new))
    }

    fn append(self, tensor: TensorRef) -> Result<()> {
        let is_leaf = tensor.op() == Op::None && !tensor.has(TensorFlag::Param);
        if tensor.name().is_empty() {
            let (kind, number) = if is_leaf { ("leaf", self.n_leafs()) } else { ("node", self.n_nodes()) };
            let mut name = [0; 32];
            write!(&mut name[..], "{kind}_{number}")?;
            tensor.set_name(&name);
        }
        if is_leaf { self.push_leaf(tensor) } else { self.push_node(tensor) }
    }
}

/// A marked tensor's ancestors are marked too, so the walk stops at one.
fn mark_for_compute(root: TensorRef) -> Result<()> {
    let mut pending = vec![root];
    while let Some(tensor) = pending.pop() {
        if tensor.op() != Op::None {
            tensor.mark(TensorFlag::Compute);
        }
        try_reserve(&mut pending, MAX_SRC)?;
        pending.extend(tensor.sources().filter(|source| source.op() != Op::None && !source.has(TensorFlag::Compute)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Graph;
    use super::*;
    use crate::dtype::Type;
    use crate::tensor::Context;

    #[test]
    fn graphs_cost_what_clients_expect() {
        let sizes =
            [(2048, false), (8192, false), (2048, true)].map(|(size, grads)| Graph::overhead(size, grads).unwrap());
        assert_eq!(sizes, [82608, 330192, 148192]);
    }

    #[test]
    fn a_long_chain_is_listed_in_order_with_its_uses() {
        let ctx = Context::growing(true).unwrap();
        let one = ctx.new_tensor(Type::F32, [1; 4]).unwrap();
        let mut chain = vec![one];
        for _ in 0..100_000 {
            let sum = ctx.new_tensor(Type::F32, [1; 4]).unwrap();
            sum.set_op(Op::Add);
            sum.set_src(0, chain.last().copied());
            sum.set_src(1, Some(one));
            chain.push(sum);
        }
        let graph = GraphRef::new(&ctx, 100_000, false).unwrap();
        graph.expand(chain[100_000], true).unwrap();
        assert!(graph.nodes().eq(chain[1..].iter().copied()));
        assert!(graph.nodes().all(|node| node.has(TensorFlag::Compute)));
        assert_eq!((graph.use_count(one), graph.use_count(chain[7])), (Some(100_001), Some(1)));
        assert_eq!((one.name().as_bytes(), chain[8].name().as_bytes()), (&b"leaf_0"[..], &b"node_7"[..]));
    }
}
