//! Finds which nodes write over the memory of which tensors, and when.
//!
//! A node that reads a tensor after another has overwritten it depends on that other node, which its sources do not show.

use std::collections::HashMap;
use std::ops::Range;

use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::view;
use crate::sys::memory::{try_insert, try_push};
use crate::tensor::{Op, TensorFlag, TensorRef};

#[derive(Default)]
pub struct Overwrites {
    /// For each owner of memory, the nodes that write over it with their positions, in order.
    writers: HashMap<TensorRef, Vec<(usize, TensorRef)>>,
    /// For each forward node.
    origins: HashMap<TensorRef, Origin>,
}

/// Where a tensor's sources say that its values come from.
#[derive(Clone, Copy)]
struct Origin {
    /// The tensor itself, or what it is a view of.
    tensor: TensorRef,
    /// The sources account for every write before this position.
    since: usize,
}

/// Whether the op hands its source's memory on without touching it.
pub fn only_views(node: TensorRef) -> bool {
    node.op() != Op::None && (node.op().is_empty() || node.op() == Op::Sleep)
}

/// Whether the node writes into memory that another tensor owns.
pub fn is_writer(node: TensorRef) -> bool {
    node.view_src().is_some() && node.op() != Op::None && !only_views(node) && node.has(TensorFlag::Compute)
}

pub fn bytes_in_base(tensor: TensorRef) -> Range<usize> {
    let start = tensor.view_src().map_or(0, |_| tensor.view_offset());
    start..start.saturating_add(tensor.layout().span())
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Overwrites {
    pub fn of(graph: GraphRef) -> Result<Self> {
        let mut all = Self::default();
        for (position, node) in graph.nodes().enumerate() {
            let origin = all.find_origin(node, position);
            try_insert(&mut all.origins, node, origin)?;
            if is_writer(node) {
                let mut own = all.writers.remove(&node.base()).unwrap_or_default();
                try_push(&mut own, (position, node))?;
                try_insert(&mut all.writers, node.base(), own)?;
            }
        }
        Ok(all)
    }

    fn origin(&self, tensor: TensorRef) -> Origin {
        self.origins.get(&tensor).copied().unwrap_or(Origin { tensor, since: 0 })
    }

    fn find_origin(&self, node: TensorRef, position: usize) -> Origin {
        let Some(viewed) = node.src(0).filter(|_| only_views(node)).map(|source| self.origin(source)) else {
            return Origin { tensor: node, since: position + 1 };
        };
        if node.op() != Op::View {
            return viewed;
        }
        // The view that ends an assignment joins the written part and the whole, as it was before that one write.
        if let Some(whole) = node.src(1) {
            let is_explained = !self.is_overwritten(whole, viewed.since.saturating_sub(1));
            return Origin { tensor: node, since: if is_explained { viewed.since } else { 0 } };
        }
        // A view of a written part may reach past it, to what earlier nodes wrote.
        let is_part = viewed.tensor.view_src().is_some() && node.dtype().is_float();
        if is_part && !view::lies_within(node, viewed.tensor) { Origin { since: 0, ..viewed } } else { viewed }
    }

    pub fn is_forward(&self, tensor: TensorRef) -> bool {
        tensor.op() == Op::None || self.origins.contains_key(&tensor)
    }

    pub fn has_writers(&self, base: TensorRef) -> bool {
        self.writers.contains_key(&base)
    }

    /// The nodes among `positions` that write over these bytes of `base`, the last one first.
    pub fn writers(
        &self,
        base: TensorRef,
        bytes: Range<usize>,
        positions: Range<usize>,
    ) -> impl Iterator<Item = TensorRef> {
        let all = self.writers.get(&base).map_or(&[][..], Vec::as_slice);
        let earlier = all[..all.partition_point(|&(position, _)| position < positions.end)].iter().rev();
        let within = earlier.take_while(move |&&(position, _)| position >= positions.start);
        within.map(|&(_, writer)| writer).filter(move |&writer| overlap(&bytes, &bytes_in_base(writer)))
    }

    /// The nodes before `position` that write over `tensor` without its sources showing it.
    pub fn hidden_writers(&self, tensor: TensorRef, position: usize) -> impl Iterator<Item = TensorRef> {
        self.writers(tensor.base(), bytes_in_base(tensor), self.origin(tensor).since..position)
    }

    pub fn is_overwritten(&self, tensor: TensorRef, position: usize) -> bool {
        self.has_writers(tensor.base()) && self.hidden_writers(tensor, position).next().is_some()
    }
}
