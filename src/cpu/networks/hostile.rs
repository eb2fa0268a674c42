//! An allocator that keeps to the rules and is otherwise as unkind as it can be. Each result goes onto memory that has just
//! died, and dead memory is filled with NaN.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;

use crate::backend::{Buffer, OwnedBuffer, Usage, host, init_view, is_placed};
use crate::graph::GraphRef;
use crate::ops;
use crate::tensor::{Op, TensorFlag, TensorRef};

const ALIGNMENT: usize = 32;

struct Block {
    tensor: TensorRef,
    bytes: Range<usize>,
    /// From the node that writes it to the one after its last reader.
    life: Range<usize>,
}

pub struct Hostile {
    buffer: OwnedBuffer,
    blocks: Vec<Block>,
    /// The nodes that have run.
    done: usize,
}

impl Hostile {
    pub fn allocate(graph: GraphRef, random: &mut Rng) -> Self {
        let mut ends = HashMap::new();
        for (place, node) in graph.nodes().enumerate() {
            ends.extend(node.sources().chain([node]).map(|tensor| (tensor.base(), place + 1)));
        }
        let leafs = graph.leafs().map(|leaf| (0, leaf));
        let (mut blocks, mut top) = (Vec::<Block>::new(), 0);
        for (now, tensor) in leafs.chain(graph.nodes().enumerate()) {
            if tensor.view_src().is_some() || is_placed(tensor) {
                continue;
            }
            let (size, end) = (tensor.nbytes(), ends.get(&tensor).copied().filter(|_| !tensor.has(TensorFlag::Output)));
            let reused = (tensor.op() != Op::None).then(|| dead_place(&blocks, tensor, now, random)).flatten();
            // The gaps let a large result cover a small one.
            let start = reused.unwrap_or_else(|| (top + random.usize(..3) * size).next_multiple_of(ALIGNMENT));
            blocks.push(Block { tensor, bytes: start..start + size, life: now..end.unwrap_or(usize::MAX) });
            top = top.max(start + size);
        }
        let buffer = host::buffer_type().alloc(top.max(1)).unwrap();
        buffer.set_usage(Usage::Compute);
        buffer.clear(0xff).unwrap();
        blocks.iter().for_each(|block| buffer.place(block.tensor, block.bytes.start).unwrap());
        graph.nodes().filter(|node| node.view_src().is_some()).for_each(|view| init_view(view).unwrap());
        Self { buffer, blocks, done: 0 }
    }

    /// Spoils what has died now that the nodes before `end` have run.
    pub fn reach(&mut self, end: usize) {
        let mut live: Vec<_> =
            self.blocks.iter().filter(|block| block.life.start < end && end < block.life.end).collect();
        live.sort_by_key(|block| block.bytes.start);
        for dead in self.blocks.iter().filter(|block| (self.done + 1..=end).contains(&block.life.end)) {
            let mut start = dead.bytes.start;
            for kept in live.iter().map(|block| block.bytes.clone()).chain(std::iter::once(usize::MAX..usize::MAX)) {
                spoil(*self.buffer, start..kept.start.min(dead.bytes.end));
                start = start.max(kept.end);
            }
        }
        self.done = end;
    }
}

fn spoil(buffer: Buffer, bytes: Range<usize>) {
    if !bytes.is_empty() {
        assert!(bytes.end <= buffer.size());
        // SAFETY: the bytes lie in this host buffer, and no step is running.
        unsafe { buffer.base().add(bytes.start).write_bytes(0xff, bytes.len()) };
    }
}

/// A start for `node`, which is the one at `now`: on a source that it may overwrite, or on one of the latest dead blocks.
fn dead_place(blocks: &[Block], node: TensorRef, now: usize, random: &mut Rng) -> Option<usize> {
    let may_overwrite = |block: &&Block| {
        let reads = || node.sources().filter(|source| source.base() == block.tensor);
        let is_last_reader = block.life.end == now + 1 && reads().eq([block.tensor]);
        ops::def(node.op()).in_place && is_last_reader && block.tensor.layout() == node.layout()
    };
    let sources: Vec<_> = blocks.iter().filter(may_overwrite).collect();
    if !sources.is_empty() && random.bool() {
        return Some(sources[random.usize(..sources.len())].bytes.start);
    }
    let (mut dead, live): (Vec<_>, Vec<_>) = blocks.iter().partition(|block| block.life.end <= now);
    dead.sort_by_cached_key(|block| now - block.life.end + random.usize(..3));
    let size = node.nbytes();
    dead.into_iter().find_map(|Block { bytes, .. }| {
        let somewhere = random.usize(bytes.start.saturating_sub(size)..bytes.end);
        let mut starts = [bytes.start, bytes.end.saturating_sub(size), somewhere];
        random.shuffle(&mut starts);
        let is_free =
            |&start: &usize| live.iter().all(|block| start + size <= block.bytes.start || block.bytes.end <= start);
        starts.into_iter().map(|start| start.next_multiple_of(ALIGNMENT)).find(is_free)
    })
}
