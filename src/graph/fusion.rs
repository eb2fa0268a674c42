//! Whether a plugin may compute several nodes as one.

use super::GraphRef;
use crate::tensor::{RawOp, TensorFlag, TensorRef};

impl GraphRef {
    /// Whether the nodes at `members` have `ops`, and nothing else can see any of them but those at `outputs`.
    /// `is_constant` tells memory that no node writes.
    pub fn is_closed_subgraph(
        self,
        members: &[i32],
        ops: &[RawOp],
        outputs: &[i32],
        is_constant: impl Fn(TensorRef) -> bool,
    ) -> bool {
        let at = |&index: &i32| (0..self.n_nodes()).contains(&(index as usize)).then(|| self.node(index as usize));
        let among = |indices: &[i32], tensor| indices.iter().any(|index| at(index) == Some(tensor));
        let is_private = |node: TensorRef, later: &[i32]| {
            let uses =
                later.iter().filter_map(at).flat_map(TensorRef::sources).filter(|&source| source == node).count();
            let mut bases = std::iter::successors(node.view_src(), |view| view.view_src());
            !node.has(TensorFlag::Output)
                && self.use_count(node).unwrap_or(0) == uses as i32
                && bases.all(|base| among(members, base) || is_constant(base))
        };
        let matches = |(index, op): (&i32, &RawOp)| {
            at(index).is_some_and(|node| *op == node.op().into() && node.has(TensorFlag::Compute))
        };
        members.iter().zip(ops).all(matches)
            && (members.iter().filter_map(at).enumerate())
                .all(|(position, node)| among(outputs, node) || is_private(node, &members[position + 1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;
    use crate::tensor::{Context, Op};

    #[test]
    fn an_intermediate_with_another_reader_is_not_fused_away() {
        let ctx = Context::growing(true).unwrap();
        let node = |op, source| {
            let node = ctx.new_tensor(Type::F32, [1; 4]).unwrap();
            node.set_op(op);
            node.set_src(0, source);
            node
        };
        let square = node(Op::Sqr, Some(node(Op::None, None)));
        let graph = GraphRef::new(&ctx, 8, false).unwrap();
        graph.expand(node(Op::Sin, Some(square)), true).unwrap();
        let closed = |members: &[i32], ops: [Op; 2], outputs: &[i32]| {
            graph.is_closed_subgraph(members, &ops.map(Into::into), outputs, |_| false)
        };
        assert!(closed(&[0, 1], [Op::Sqr, Op::Sin], &[1]));
        assert!(!closed(&[0, 1], [Op::Sqr, Op::Cos], &[1]) && !closed(&[0, 2], [Op::Sqr, Op::Sin], &[2]));
        graph.expand(node(Op::Cos, Some(square)), true).unwrap();
        assert!(!closed(&[0, 1], [Op::Sqr, Op::Sin], &[1]) && closed(&[0, 1], [Op::Sqr, Op::Sin], &[0, 1]));
    }
}
