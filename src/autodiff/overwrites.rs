//! Finds the in-place nodes that would make a gradient wrong.
//!
//! The backward pass runs after the whole forward pass, so it must not read what a later node has overwritten. And a
//! node that reads a tensor after another has overwritten it depends on that other node, which its sources do not show.

use std::collections::HashMap;
use std::ops::Range;

use super::Warning;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops;
use crate::sys::memory::{try_insert, try_push};
use crate::tensor::{Op, TensorFlag, TensorRef};

pub struct Overwrites {
    /// For each owner of memory, the nodes that write over it with their positions, in order.
    writers: HashMap<TensorRef, Vec<(usize, TensorRef)>>,
    /// For each forward node, the position of the one that computed its values: for a view, that of its source.
    origins: HashMap<TensorRef, usize>,
}

/// Whether the op hands its source's memory on without touching it.
fn only_views(node: TensorRef) -> bool {
    node.op() != Op::None && (node.op().is_empty() || node.op() == Op::Sleep)
}

fn bytes_in_base(tensor: TensorRef) -> Range<usize> {
    let start = tensor.view_src().map_or(0, |_| tensor.view_offset());
    start..start.saturating_add(tensor.layout().span())
}

impl Overwrites {
    pub fn of(graph: GraphRef) -> Result<Self> {
        let (mut writers, mut origins) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (position, node) in graph.nodes().enumerate() {
            let viewed = node.src(0).filter(|_| only_views(node));
            let origin = viewed.map_or(position, |source| origins.get(&source).copied().unwrap_or(0));
            try_insert(&mut origins, node, origin)?;
            if let Some(base) = node.view_src().filter(|_| node.op() != Op::None && !only_views(node)) {
                let mut own = writers.remove(&base).unwrap_or_default();
                try_push(&mut own, (position, node))?;
                try_insert(&mut writers, base, own)?;
            }
        }
        Ok(Self { writers, origins })
    }

    /// The nodes among `positions` that write over `tensor`.
    fn writers(&self, tensor: TensorRef, positions: Range<usize>) -> impl Iterator<Item = TensorRef> {
        let (writers, read) = (self.writers.get(&tensor.base()).map_or(&[][..], Vec::as_slice), bytes_in_base(tensor));
        let later = writers[writers.partition_point(|&(position, _)| position < positions.start)..].iter();
        later.take_while(move |&&(position, _)| position < positions.end).map(|&(_, writer)| writer).filter(
            move |&writer| {
                let written = bytes_in_base(writer);
                read.start.max(written.start) < read.end.min(written.end)
            },
        )
    }

    /// The nodes that write over `source` after it got its own values, and before `node`, at `position`, reads it.
    pub fn writers_before_read(
        &self,
        node: TensorRef,
        position: usize,
        source: TensorRef,
    ) -> impl Iterator<Item = TensorRef> {
        let first = if only_views(node) { position } else { self.origins.get(&source).map_or(0, |origin| origin + 1) };
        self.writers(source, first..position)
    }

    /// Checks that `source` still held its own values when `node` read it.
    pub fn check_forward_read(&self, node: TensorRef, position: usize, source: TensorRef) -> Result<()> {
        match self.writers_before_read(node, position, source).next() {
            Some(writer) => {
                bail!(Unsupported: "it reads {source} after {}; use that result instead", overwriting(writer))
            }
            None => Ok(()),
        }
    }

    /// Checks that `reader`, a part of the gradient of `node`, will find the values that `node` saw or made.
    pub fn check_backward_reads(&self, node: TensorRef, position: usize, reader: TensorRef) -> Result<Option<Warning>> {
        // A fill takes only the shape of its source.
        if only_views(reader) || reader.op() == Op::Fill {
            return Ok(None);
        }
        let mut warning = None;
        for source in reader.sources().filter(|source| self.writers.contains_key(&source.base())) {
            let mut viewed = std::iter::successors(Some(source), |view| view.src(0).filter(|_| only_views(*view)));
            let first = if viewed.any(|tensor| tensor == node) { position + 1 } else { position };
            let is_cache = source.base().op() == Op::None && !source.base().has(TensorFlag::Param);
            for writer in self.writers(source, first..usize::MAX) {
                // Which rows of a cache are set shows only when the graph runs. Usually they are new ones.
                ensure!(
                    is_cache && writer.op() == Op::SetRows,
                    Unsupported: "it needs {source}, which is lost by {}; use the op that is not in place", overwriting(writer)
                );
                warning.get_or_insert_with(|| {
                    Warning(format!("the gradient of {node} is wrong if {} changes {source}", overwriting(writer)))
                });
            }
        }
        Ok(warning)
    }
}

pub fn overwriting(writer: TensorRef) -> String {
    format!("the in-place {} {writer}", ops::describe(writer).to_string_lossy())
}
