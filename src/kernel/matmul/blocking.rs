//! Cuts products into jobs, whose strips the threads then share out by cost. It needs only the sizes.
//!
//! The strips of one tile stay together, as a *bundle*.

use std::ops::Range;

use super::weights::STRIP;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::cut::{Stretch, share};
use crate::sys::memory::try_push;

/// The most columns in a job: one panel's depth of them stays in L2 while the strips of a block take turns.
const MOST_COLUMNS: usize = 256;
/// A direct product has at most half as many, so it is never cut.
const FEWEST_CUT_COLUMNS: usize = 32;
pub const MOST_STRIPS: usize = 4;
/// Up to this many columns the inputs stay cached anyway, and the weights are best read a tile's strips at a time.
const STREAMING_COLUMNS: usize = 48;
/// Fewer columns do not fill a tile of two strips.
const FEWEST_TWIN_COLUMNS: usize = 6;
/// Fetching and decoding a weight takes about as long as this many columns of arithmetic on it.
const FETCH_COLUMNS: usize = 4;

/// The sizes of one band of a product.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// In each matrix of the weights.
    pub bundles: usize,
    /// The strips in each.
    pub together: usize,
    pub depth: usize,
    pub columns: usize,
    /// The matrices that the columns meet.
    pub runs: usize,
    /// Whether a second product, of the same size, is computed along with it.
    pub gated: bool,
}

/// Some strips of one matrix against some of the columns that meet it.
#[derive(Clone, Debug)]
pub struct Job {
    /// Which of the products in the fork, and which of its runs.
    pub product: usize,
    pub run: usize,
    pub columns: Range<usize>,
    pub first_bundle: usize,
    /// Each item is a bundle.
    pub stretch: Stretch,
}

impl Sizes {
    fn bundle_cost(self, columns: usize) -> usize {
        (self.together * strip_cost(self.depth, columns)) << u8::from(self.gated)
    }

    pub fn cost(self) -> usize {
        self.bundle_cost(self.columns.div_ceil(self.runs)).saturating_mul(self.bundles).saturating_mul(self.runs)
    }

    /// The most columns in a job that lets `threads` finish soonest. Narrow jobs decode the weights more often, and wide
    /// ones leave threads idle at the end.
    pub fn job_width(self, threads: usize) -> usize {
        let time = |&width: &usize| {
            let jobs = self.columns.div_ceil(width).max(self.runs);
            // Threads never run in step, so the last ends about half a bundle later than an even cut would.
            (2 * (jobs * self.bundles).div_ceil(threads) + 1) * (self.columns.div_ceil(jobs) + FETCH_COLUMNS)
        };
        if threads == 1 || self.columns <= FEWEST_CUT_COLUMNS {
            return MOST_COLUMNS;
        }
        let widths = std::iter::successors(Some(MOST_COLUMNS), |width| Some(width / 2));
        widths.take_while(|&width| width >= FEWEST_CUT_COLUMNS).min_by_key(time).unwrap_or(MOST_COLUMNS)
    }

    /// Adds nearly equal jobs of up to `width` columns for some `bundles` of each run.
    pub fn add_jobs(
        self,
        jobs: &mut Vec<Job>,
        product: usize,
        runs: impl Iterator<Item = Range<usize>>,
        bundles: Range<usize>,
        width: usize,
    ) -> Result<()> {
        for (run, all) in runs.enumerate() {
            // Cutting at multiples of eight keeps the tiles whole.
            let (parts, column) = (all.len().div_ceil(width), |eight: usize| all.end.min(all.start + 8 * eight));
            for eights in (0..parts).map(|part| share(all.len().div_ceil(8), parts, part)) {
                let columns = column(eights.start)..column(eights.end);
                let last = jobs.last().map_or(Stretch::default(), |job| job.stretch);
                let stretch = last.then(bundles.len(), self.bundle_cost(columns.len()));
                try_push(jobs, Job { product, run, columns, first_bundle: bundles.start, stretch })?;
            }
        }
        Ok(())
    }
}

pub fn strip_cost(depth: usize, columns: usize) -> usize {
    (STRIP / 8 * depth).saturating_mul(columns + FETCH_COLUMNS) + 64 * columns
}

/// How many times longer than usual the shortest task of a direct product is. It first waits for its streams of weights to
/// start, so it should have some 100 KB of them.
pub fn longer_direct_tasks(weights: Type) -> usize {
    if weights.is_quantized() { 8 } else { 2 }
}

/// The bundles of each job that lie in a task's `span` of the cost.
pub fn bundles_in(jobs: &[Job], span: Range<u64>) -> impl Iterator<Item = (&Job, Range<usize>)> {
    let (first, end) = (jobs.partition_point(|job| job.stretch.end() <= span.start), span.end);
    jobs[first..].iter().take_while(move |job| job.stretch.start < end).filter_map(move |job| {
        let own = job.stretch.items_in(&span);
        (!own.is_empty()).then(|| (job, job.first_bundle + own.start..job.first_bundle + own.end))
    })
}

/// The strips that meet this many columns at once.
pub fn tile_strips(columns: usize, takes_twins: bool) -> usize {
    1 + usize::from(takes_twins && columns >= FEWEST_TWIN_COLUMNS)
}

/// The most strips that share a pass over the columns, in a product that is not direct.
pub fn block_strips(columns: usize, takes_twins: bool) -> usize {
    if columns <= STREAMING_COLUMNS { tile_strips(columns, takes_twins) } else { MOST_STRIPS }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::cut;

    const PROMPT: Sizes = Sizes { bundles: 128, together: 1, depth: 2048, columns: 512, runs: 1, gated: false };

    #[test]
    fn jobs_narrow_only_as_far_as_the_threads_need() {
        assert_eq!([1, 2, 16, 64].map(|threads| PROMPT.job_width(threads)), [256, 256, 256, 128]);
        assert_eq!(Sizes { bundles: 2, ..PROMPT }.job_width(64), FEWEST_CUT_COLUMNS);
    }

    #[test]
    fn tasks_cover_each_strip_of_each_column_once() {
        let (runs, sizes) = ([0..1, 1..300, 300..340], Sizes { bundles: 7, columns: 340, runs: 3, ..PROMPT });
        for (threads, nodes) in [(1, 1), (3, 2), (16, 1), (21, 8)] {
            let (mut jobs, mut visits) = (Vec::new(), vec![[0; 7]; 340]);
            for strips in (0..nodes).map(|node| share(7, nodes, node)) {
                sizes.add_jobs(&mut jobs, 0, runs.iter().cloned(), strips, sizes.job_width(threads)).unwrap();
            }
            let (total, shares) = (jobs[jobs.len() - 1].stretch.end(), cut::shares(100, usize::MAX, threads));
            for (job, strips) in (0..shares.tasks()).flat_map(|task| bundles_in(&jobs, cut::span(total, shares, task)))
            {
                assert!(runs[job.run].start <= job.columns.start && job.columns.end <= runs[job.run].end);
                visits[job.columns.clone()]
                    .iter_mut()
                    .flat_map(|column| &mut column[strips.clone()])
                    .for_each(|visits| *visits += 1);
            }
            assert!(visits.as_flattened().iter().all(|&visits| visits == 1), "{threads} threads");
        }
    }
}
