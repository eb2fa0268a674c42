//! The address space of one buffer type while a graph is planned. No memory exists yet: this only finds offsets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::error::Result;

/// The last chunk grows past the buffer type's limit, and the type then decides whether it can serve that.
const MAX_CHUNKS: usize = 64;

/// A range of bytes in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Which of the type's buffers it is in.
    pub chunk: usize,
    pub offset: usize,
    pub size: usize,
}

struct Chunk {
    /// Everything from here up is free.
    top: usize,
    /// The highest that `top` has been.
    peak: usize,
    limit: usize,
}

pub struct Space {
    chunk_limit: usize,
    chunks: Vec<Chunk>,
    /// The size of each free extent below a top, by chunk and offset. No two touch, and none touches a top.
    holes: BTreeMap<(usize, usize), usize>,
    /// The same extents, as size, chunk and offset. Among equals the highest comes first, as upstream has it: the choice
    /// can change a buffer's size by a quarter, and users have fitted their models to upstream's sizes.
    by_size: BTreeSet<(usize, usize, Reverse<usize>)>,
}

impl Space {
    pub fn new(chunk_limit: usize) -> Self {
        Self { chunk_limit, chunks: Vec::new(), holes: BTreeMap::new(), by_size: BTreeSet::new() }
    }

    /// The size that each chunk's buffer needs.
    pub fn peaks(&self) -> Vec<usize> {
        self.chunks.iter().map(|chunk| chunk.peak).collect()
    }

    /// Takes the smallest hole that is large enough, or else the top of the chunk that has to grow least.
    pub fn take(&mut self, size: usize) -> Result<Extent> {
        if size == 0 && !self.chunks.is_empty() {
            return Ok(Extent::default());
        }
        if let Some(&(room, chunk, Reverse(offset))) = self.by_size.range((size, 0, Reverse(usize::MAX))..).next() {
            self.remove_hole(chunk, offset, room);
            self.add_hole(chunk, offset + size, room - size);
            return Ok(Extent { chunk, offset, size });
        }
        let roomy = self.chunks.iter().enumerate().filter(|(_, chunk)| size <= chunk.limit - chunk.top);
        let growth_then_slack = |(_, chunk): &(usize, &Chunk)| {
            let top = chunk.top + size;
            (top.saturating_sub(chunk.peak), chunk.peak.saturating_sub(top))
        };
        let chunk = match roomy.min_by_key(growth_then_slack) {
            Some((index, _)) => index,
            None => self.add_chunk(size)?,
        };
        let Chunk { top, peak, .. } = &mut self.chunks[chunk];
        *top += size;
        *peak = (*peak).max(*top);
        Ok(Extent { chunk, offset: *top - size, size })
    }

    fn add_chunk(&mut self, size: usize) -> Result<usize> {
        let index = self.chunks.len();
        ensure!(index < MAX_CHUNKS, OutOfMemory: "the graph needs more memory than can be addressed");
        let limit = if index + 1 == MAX_CHUNKS { usize::MAX } else { self.chunk_limit.max(size) };
        self.chunks.push(Chunk { top: 0, peak: 0, limit });
        Ok(index)
    }

    pub fn give_back(&mut self, Extent { chunk, offset, size }: Extent) {
        if size == 0 {
            return;
        }
        let (mut start, mut end) = (offset, offset + size);
        if let Some((&(_, before), &room)) = self.holes.range((chunk, 0)..(chunk, start)).next_back()
            && before + room == start
        {
            self.remove_hole(chunk, before, room);
            start = before;
        }
        if let Some(&room) = self.holes.get(&(chunk, end)) {
            self.remove_hole(chunk, end, room);
            end += room;
        }
        if end == self.chunks[chunk].top {
            self.chunks[chunk].top = start;
        } else {
            self.add_hole(chunk, start, end - start);
        }
    }

    fn add_hole(&mut self, chunk: usize, offset: usize, size: usize) {
        if size > 0 {
            self.holes.insert((chunk, offset), size);
            self.by_size.insert((size, chunk, Reverse(offset)));
        }
    }

    fn remove_hole(&mut self, chunk: usize, offset: usize, size: usize) {
        self.holes.remove(&(chunk, offset));
        self.by_size.remove(&(size, chunk, Reverse(offset)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_of_the_smallest_holes_is_taken() {
        let mut space = Space::new(256);
        let extents = [8, 8, 8, 8, 16, 8].map(|size| space.take(size).unwrap());
        [0, 2, 4].into_iter().for_each(|index| space.give_back(extents[index]));
        assert_eq!(space.take(8).unwrap(), extents[2]);
    }

    #[test]
    fn live_extents_never_overlap_and_all_space_comes_back() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut space, mut live) = (Space::new(256), Vec::<Extent>::new());
        for _ in 0..2000 {
            if live.len() > rng.usize(..40) {
                space.give_back(live.swap_remove(rng.usize(..live.len())));
                continue;
            }
            let new = space.take(8 * rng.usize(1..12)).unwrap();
            let apart = |old: &Extent| old.offset + old.size <= new.offset || new.offset + new.size <= old.offset;
            assert!(live.iter().all(|old| old.chunk != new.chunk || apart(old)));
            live.push(new);
        }
        assert!(space.peaks().iter().all(|&peak| peak <= 256));
        live.into_iter().for_each(|extent| space.give_back(extent));
        assert!(space.holes.is_empty() && space.by_size.is_empty() && space.chunks.iter().all(|chunk| chunk.top == 0));
    }
}
