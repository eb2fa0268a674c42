//! Tells idle helpers what a coming fork will read, so that each can fetch the start of its share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::simd::prefetch;
use crate::sys::memory::ALIGNMENT;

/// The most that an idle helper fetches ahead, which its L2 or else L3 holds, and how much of it between two polls.
const FETCHED_AHEAD: usize = 512 * 1024;
const FETCHED_AT_ONCE: usize = 1024;
pub const MOST_SPANS: usize = 16;

/// The start and the length of some memory, which need not be valid.
pub type Span = (*const u8, usize);

/// Only hints, so the fields may disagree.
#[derive(Default)]
#[repr(C)]
pub struct Forecast {
    threads: AtomicUsize,
    nodes: AtomicUsize,
    count: AtomicUsize,
    /// Last, so that a few spans share a cache line with the rest.
    spans: [(AtomicPtr<u8>, AtomicUsize); MOST_SPANS],
}

/// How far one helper has got.
#[derive(Default)]
pub struct Fetched {
    first_span: usize,
    left: std::ops::Range<usize>,
}

impl Forecast {
    /// Each span is cut into a part for each NUMA node. The threads take the nodes in turn, and share out their parts.
    pub fn set(&self, spans: &[Span], threads: usize, nodes: usize) {
        self.threads.store(threads, Relaxed);
        self.nodes.store(nodes, Relaxed);
        self.count.store(spans.len(), Relaxed);
        // Helpers watch the first span, so it comes last.
        for ((start, len), span) in self.spans.iter().zip(spans).rev() {
            len.store(span.1, Relaxed);
            start.store(span.0.cast_mut(), Relaxed);
        }
    }

    /// Goes on fetching this helper's share. Returns false if that is done.
    pub fn fetch(&self, helper: usize, fetched: &mut Fetched) -> bool {
        let first_span = self.spans[0].0.load(Relaxed).addr();
        if first_span != fetched.first_span {
            let (start, len) = self.start_of_share(helper);
            *fetched = Fetched { first_span, left: start.addr()..start.addr().saturating_add(len.min(FETCHED_AHEAD)) };
        }
        let lines = fetched.left.clone().step_by(ALIGNMENT).take(FETCHED_AT_ONCE / ALIGNMENT);
        lines.for_each(|address| prefetch::to_l2(std::ptr::without_provenance(address)));
        fetched.left.start = fetched.left.start.saturating_add(FETCHED_AT_ONCE);
        !fetched.left.is_empty()
    }

    /// As much of a thread's share as lies in one piece.
    pub(super) fn start_of_share(&self, thread: usize) -> Span {
        let [threads, nodes] = [&self.threads, &self.nodes].map(|count| count.load(Relaxed).max(1));
        let parts = self.spans.iter().take(if thread < threads { self.count.load(Relaxed) } else { 0 });
        let parts = parts.map(|(start, len)| (start.load(Relaxed), len.load(Relaxed) / nodes));
        let on_each_node = parts.clone().fold(0, |sum: usize, part| sum.saturating_add(part.1));
        let (node, share) = (thread % nodes, on_each_node / threads.div_ceil(nodes));
        let mut skipped = share.saturating_mul(thread / nodes);
        for (start, len) in parts {
            if skipped < len {
                return (start.wrapping_add(node.wrapping_mul(len)).wrapping_add(skipped), share.min(len - skipped));
            }
            skipped -= len;
        }
        Span::default()
    }
}
