//! Building and searching a graph on a client's behalf.

use super::GraphRef;
use crate::error::Result;
use crate::tensor::{Context, TensorPtr, TensorRef};

impl GraphRef {
    /// Runs `change`. If it fails the graph lacks something that the client asked for, so it must not compute.
    pub fn edit<T>(self, change: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        change(self).inspect_err(|_| self.mark_failed())
    }

    /// Lists all the branches, but has only the chosen one computed.
    pub fn expand_one_of(self, branches: &[TensorPtr], chosen: i32) -> Result<TensorRef> {
        let result = usize::try_from(chosen).ok().and_then(|chosen| branches.get(chosen));
        let result =
            result.ok_or_else(|| error!(OutOfRange: "there is no branch {chosen} among {}", branches.len()))?;
        branches.iter().zip(0..).try_for_each(|(branch, index)| self.expand(branch.get()?, index == chosen))?;
        result.get()
    }

    /// Appends `node` without its ancestors.
    pub fn add_node(self, node: TensorRef) -> Result<()> {
        self.push_node(node).map(|()| self.count_sources_of(node))
    }

    /// Makes the use counts those of the nodes as they are now, since a client may have changed a source by hand.
    pub fn recount_uses(self) {
        if self.is_slice() {
            return;
        }
        let slots = self.leafs().chain(self.nodes()).filter_map(|tensor| self.visited().find(tensor));
        slots.for_each(|slot| self.set_slot_uses(slot, 0));
        self.nodes().for_each(|node| self.count_sources_of(node));
    }

    /// A view that the graph does not know counts for its base.
    fn count_sources_of(self, node: TensorRef) {
        let slot_of = |source: TensorRef| self.visited().find(source).or_else(|| self.visited().find(source.base()));
        for slot in node.sources().filter_map(slot_of) {
            self.set_slot_uses(slot, self.slot_uses(slot).saturating_add(1));
        }
    }

    pub fn duplicate(self, ctx: &Context, force_grads: bool) -> Result<Self> {
        let copy = Self::new(ctx, self.size().max(self.n_nodes()), force_grads || self.has_gradients())?;
        self.copy_to(copy)?;
        Ok(copy)
    }

    /// A negative index counts from the end.
    pub fn node_from_either_end(self, index: i32) -> Result<TensorRef> {
        let count = self.n_nodes() as i64;
        ensure!((-count..count).contains(&index.into()), OutOfRange: "there is no node {index} in a graph of {count}");
        Ok(self.node(i64::from(index).rem_euclid(count) as usize))
    }

    pub fn find_named(self, name: &[u8]) -> Option<TensorRef> {
        self.leafs().chain(self.nodes()).find(|tensor| tensor.is_named(name))
    }
}
