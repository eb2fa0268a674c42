//! What a step of several nodes reads and writes, and the one function that compares the two.
//!
//! The allocator reuses memory as if nodes ran one after another. A fused step writes its last result while it still
//! reads the operands of its first node, so that result may lie on any of them.

use std::ops::Range;

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Dense, Exec, Node, Path, RawView, ViewMut};
use crate::tensor::{Layout, TensorRef};

/// An operand of more bytes is not copied to scratch memory.
const MOST_COPIED: usize = 4 << 20;

/// How the kernel reads an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// At any time. A copy of it costs less than fusing gains.
    Freely,
    /// The same, and as contiguous F32.
    AsFloats,
    /// At any time, and it is not worth a copy.
    Apart,
    /// The same, except that it may be the output itself: the kernel then reads each element just before it writes it.
    InPlace,
}

/// How an operand reaches the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Lent,
    /// In scratch memory.
    Copied,
    /// Copied into a result that the step leaves unwritten.
    Staged(RawView),
    /// The kernel finds it in its output.
    Output,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub view: RawView,
    /// The place in the graph of the last node that reads it.
    pub node: usize,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub view: RawView,
    pub node: usize,
    /// False for a result that exists only inside the kernel.
    pub is_made: bool,
}

#[derive(Debug)]
pub struct Accesses {
    pub reads: Vec<Read>,
    /// The result of each node.
    pub writes: Vec<Write>,
    /// For a step that takes all its nodes through one *slab* of rows before the next, how many slabs there are. Its views
    /// are matrices, and one of a single row serves every slab.
    pub slabs: Option<usize>,
}

/// Accesses that give what the nodes would give one by one. Only [`Accesses::resolve`] makes it.
#[derive(Debug)]
pub struct Memory {
    accesses: Accesses,
    /// For each read.
    supplies: Vec<Supply>,
}

impl Accesses {
    /// Decides what must be copied. `None` if the nodes must not be fused.
    pub fn resolve(self) -> Option<Memory> {
        let mut supplies = Vec::with_capacity(self.reads.len());
        let is_safe = self.slabs.is_none_or(|slabs| self.writes_keep_to_their_slabs(slabs))
            && self.reads.iter().all(|read| self.supply(read, &supplies).map(|supply| supplies.push(supply)).is_some());
        Path::RefusedFusion.note_if(!is_safe);
        is_safe.then_some(Memory { accesses: self, supplies })
    }

    fn made(&self) -> impl Iterator<Item = RawView> {
        self.writes.iter().filter(|write| write.is_made).map(|write| write.view)
    }

    fn writes_keep_to_their_slabs(&self, slabs: usize) -> bool {
        self.made().all(|written| self.made().all(|other| slabs_keep_apart(written, other, slabs)))
    }

    fn supply(&self, &Read { view, node, manner }: &Read, earlier: &[Supply]) -> Option<Supply> {
        if let Some(slabs) = self.slabs {
            // Within a slab, each node guards its own sources.
            return self.made().all(|written| slabs_keep_apart(written, view, slabs)).then_some(Supply::Lent);
        }
        // It would hold the result of an earlier node, which is not there yet when the kernel reads.
        if self.writes.iter().any(|write| write.node < node && write.view.overlaps(&view)) {
            return None;
        }
        let layout =
            || Layout::contiguous(if manner == Manner::AsFloats { Type::F32 } else { view.dtype() }, view.shape());
        let needs_conversion = manner == Manner::AsFloats && layout().ok()? != *view.layout();
        let Some(written) = self.made().find(|written| written.overlaps(&view)) else {
            return if needs_conversion { self.copy(layout().ok()?, earlier) } else { Some(Supply::Lent) };
        };
        match manner {
            Manner::Freely | Manner::AsFloats => self.copy(layout().ok()?, earlier),
            Manner::Apart => None,
            Manner::InPlace => {
                let is_output = view.dtype() == written.dtype() && view.is_same_memory(&written);
                (is_output && !written.layout().may_overlap_itself()).then_some(Supply::Output)
            }
        }
    }

    /// Finds room for a copy: where an unwritten result would lie and nothing else does, or else in scratch memory.
    fn copy(&self, layout: Layout, earlier: &[Supply]) -> Option<Supply> {
        let staged =
            earlier.iter().filter_map(|&supply| if let Supply::Staged(room) = supply { Some(room) } else { None });
        let taken: Vec<_> = self.reads.iter().map(|read| read.view).chain(self.made()).chain(staged).collect();
        let mut rooms = self.writes.iter().filter(|write| !write.is_made && write.view.layout().is_gapless());
        let staged = rooms.find_map(|room| free_part(room.view, layout, &taken)).map(Supply::Staged);
        staged.or((layout.span() <= MOST_COPIED).then_some(Supply::Copied))
    }
}

/// A part of `room` with this layout that meets none of the `taken` views.
fn free_part(room: RawView, layout: Layout, taken: &[RawView]) -> Option<RawView> {
    let start = room.addresses().start;
    let places = taken.iter().map(|view| view.addresses().end).chain([start]).filter(|&place| place >= start);
    let mut parts = places.filter_map(|place| room.window(layout, place.next_multiple_of(64) - start).ok());
    parts.find(|part| !taken.iter().any(|view| view.overlaps(part)))
}

/// Some of the `count` slabs of a matrix.
pub fn cut(matrix: RawView, slabs: Range<usize>, count: usize) -> RawView {
    match matrix.shape()[1] / count {
        0 => matrix,
        rows => matrix.narrowed(1, slabs.start * rows..slabs.end * rows),
    }
}

/// Whether no slab of `written` meets another slab of `other`.
fn slabs_keep_apart(written: RawView, other: RawView, slabs: usize) -> bool {
    let pitch = |view: RawView| view.shape()[1] / slabs * view.layout().strides[1];
    let [a, b] = [written, other].map(|view| cut(view, 0..1, slabs).addresses());
    !written.overlaps(&other)
        || (pitch(written) == pitch(other) && a.end.max(b.end) - a.start.min(b.start) <= pitch(other))
}

impl Memory {
    pub fn accesses(&self) -> &Accesses {
        &self.accesses
    }

    /// For a step with one result: each operand, or `None` where that is the output, and the right to write the output.
    /// `first` is the step's first node.
    ///
    /// # Safety
    /// For `'a` the accesses are to host memory that no other thread writes, and no other step runs.
    pub unsafe fn open<'a>(&self, exec: &Exec, first: TensorRef) -> Result<(Vec<Option<Dense<'a>>>, ViewMut<'a>)> {
        let reads = || self.accesses.reads.iter().zip(&self.supplies);
        for (read, supply) in reads() {
            Path::CopiedOperand.note_if(*supply == Supply::Copied);
            if let Supply::Staged(room) = *supply {
                Path::StagedOperand.note();
                // SAFETY: the caller's promise, which covers the room as part of a result.
                let (source, room) = unsafe {
                    let (node, room) = Node::new(exec, first, room, 0);
                    (node.source_at(read.view), room)
                };
                exec.copy(source, room)?;
            }
        }
        // SAFETY: the caller's promise.
        let (node, output) =
            unsafe { Node::new(exec, first, self.accesses.made().next().expect("it has a result"), 0) };
        let mut operands = Vec::with_capacity(self.supplies.len());
        for (read, &supply) in reads() {
            let place = if let Supply::Staged(room) = supply { room } else { read.view };
            // SAFETY: the caller's promise. A source can only be read through `input`, which copies it if the output is on it.
            let source = unsafe { node.source_at(place) };
            operands.push((supply != Supply::Output).then(|| exec.input(source)).transpose()?);
        }
        Ok((operands, output))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::View;

    #[test]
    fn an_operand_is_lent_copied_or_read_in_place_or_else_the_nodes_stay_apart() {
        let floats = vec![0f32; MOST_COPIED];
        let whole = View::over(&floats, [floats.len(), 1, 1, 1]).raw();
        let at = |elements: Range<usize>| whole.narrowed(0, elements);
        // Node 0 leaves its result unwritten, and node 1 writes its own.
        let supply = |read: Range<usize>, node: usize, manner: Manner| {
            let write = |elements: Range<usize>, node: usize| Write { view: at(elements), node, is_made: node == 1 };
            let (reads, writes) =
                (vec![Read { view: at(read), node, manner }], vec![write(0..100, 0), write(200..300, 1)]);
            Accesses { reads, writes, slabs: None }.resolve().map(|memory| memory.supplies[0])
        };
        assert_eq!(supply(300..400, 0, Manner::Apart), Some(Supply::Lent));
        assert_eq!(supply(200..300, 1, Manner::InPlace), Some(Supply::Output));
        assert!(
            matches!(supply(250..310, 0, Manner::Freely), Some(Supply::Staged(room)) if room.overlaps(&at(0..100)))
        );
        assert_eq!(supply(250..400, 0, Manner::Freely), Some(Supply::Copied));

        assert_eq!(supply(250..MOST_COPIED, 0, Manner::Freely), None);
        assert_eq!(supply(200..300, 1, Manner::Apart), None);
        assert_eq!(supply(201..301, 1, Manner::InPlace), None);
        assert_eq!(supply(50..150, 1, Manner::Freely), None);
    }
}
