//! Saves the values that a gradient needs and that an in-place node would destroy.
//!
//! The backward pass runs after the whole forward pass, so the copies go in among the forward nodes.

use std::collections::HashMap;

use super::overwrites::{Overwrites, bytes_in_base, only_views};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::{copy, view};
use crate::sys::memory::{try_collect, try_insert};
use crate::tensor::{Context, MAX_SRC, Op, TensorRef};

#[derive(Default)]
pub struct Snapshots {
    /// The copy of a tensor as it is before the forward node at a position.
    copies: HashMap<(TensorRef, usize), TensorRef>,
    /// For each node that makes a copy, that position.
    due: HashMap<TensorRef, usize>,
}

impl Snapshots {
    /// Makes `reader`, a part of the gradient of the node at `position`, find the values which that node saw or made.
    pub fn protect(
        &mut self,
        ctx: &Context,
        graph: GraphRef,
        overwrites: &Overwrites,
        position: usize,
        reader: TensorRef,
    ) -> Result<()> {
        // A fill takes only the shape of its source.
        if only_views(reader) || reader.op() == Op::Fill {
            return Ok(());
        }
        for (index, source) in (0..MAX_SRC).filter_map(|index| Some((index, reader.src(index)?))) {
            if !overwrites.has_writers(source.base()) {
                continue;
            }
            let mut viewed = std::iter::successors(Some(source), |view| view.src(0).filter(|_| only_views(*view)));
            let Some(forward) = viewed.find(|&tensor| overwrites.is_forward(tensor)) else { continue };
            let due = position + usize::from(forward == graph.node(position));
            if overwrites.writers(source.base(), bytes_in_base(source), due..usize::MAX).next().is_some() {
                reader.set_src(index, Some(self.copy(ctx, graph, source, forward, due)?));
            }
        }
        Ok(())
    }

    /// `source` is `forward`, or a view of it that a gradient rule has made.
    fn copy(
        &mut self,
        ctx: &Context,
        graph: GraphRef,
        source: TensorRef,
        forward: TensorRef,
        due: usize,
    ) -> Result<TensorRef> {
        if let Some(&copy) = self.copies.get(&(source, due)) {
            return Ok(copy);
        }
        let mut original = forward;
        if source != forward {
            let offset = bytes_in_base(source).start.wrapping_sub(bytes_in_base(forward).start);
            original = view::strided(ctx, forward, source.layout(), offset)?;
            try_insert(&mut self.due, original, due)?;
        }
        let copy = copy::cont(ctx, original)?.name_after(source, " (saved)");
        try_insert(&mut self.due, copy, due)?;
        try_insert(&mut self.copies, (source, due), copy)?;
        graph.expand(copy, true).map(|()| copy)
    }

    /// Moves the copies from the end of the graph to their places.
    pub fn put_in_order(&self, graph: GraphRef) -> Result<()> {
        if self.due.is_empty() {
            return Ok(());
        }
        let mut nodes = try_collect(graph.nodes().enumerate())?;
        nodes.sort_unstable_by_key(|&(now, node)| self.due.get(&node).map_or((now, usize::MAX), |&due| (due, now)));
        nodes.into_iter().enumerate().for_each(|(position, (_, node))| graph.set_node(position, node));
        graph.recount_uses();
        Ok(())
    }
}
