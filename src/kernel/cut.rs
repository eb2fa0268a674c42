//! Cuts work into tasks. These are pure functions of sizes and costs.
//!
//! The unit of costs is one element of a simple pass, such as an addition.

use std::ops::Range;

use super::team::Shares;

/// The work that makes a task worth handing to another thread.
pub const TASK_COST: usize = 16 * 1024;
/// The last tasks of a fork are at most this many halvings of a thread's share.
const HALVINGS: u32 = 7;

/// Part `index` of `0..items` cut into `parts` nearly equal ranges.
pub fn share(items: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (items / parts) + index.min(items % parts);
    if parts == 1 { 0..items } else { start(index)..start(index + 1) }
}

/// The shares for `items` of this total cost, where `threads` is at most the items and the worthwhile tasks.
pub fn shares(items: usize, cost: usize, threads: usize) -> Shares {
    let to_single_items = items.div_ceil(threads).next_power_of_two().ilog2();
    let halvings = (cost / TASK_COST / threads).max(1).ilog2().min(to_single_items).min(HALVINGS);
    Shares { count: threads, rounds: halvings as usize + 1 }
}

/// The part of `0..len` that a task gets, which may be empty.
///
/// Each round takes half of what is left of a thread's share, and the last the rest: long streams first, and at the end
/// small pieces that even out slow cores.
pub fn piece(len: usize, Shares { count, rounds }: Shares, task: usize) -> Range<usize> {
    let (own, round) = (share(len, count, task / rounds), task % rounds);
    let start = |round: usize| own.end - if round == rounds { 0 } else { own.len().div_ceil(1 << round) };
    start(round)..start(round + 1)
}

/// Items of one cost, among others of other costs. All are laid end to end, each as long as it costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    pub start: u64,
    pub items: usize,
    /// Of each item. Not zero.
    pub cost: u64,
}

impl Stretch {
    /// The stretch that follows this one.
    pub fn then(self, items: usize, cost: usize) -> Self {
        Self { start: self.end(), items, cost: cost.max(1) as u64 }
    }

    pub fn end(self) -> u64 {
        self.start + self.items as u64 * self.cost
    }

    /// The items whose middles lie in `span`.
    pub fn items_in(self, span: &Range<u64>) -> Range<usize> {
        let item_at = |place: u64| match place {
            _ if place <= self.start => 0,
            _ if place >= self.end() => self.items,
            _ => ((place - self.start + self.cost / 2) / self.cost) as usize,
        };
        item_at(span.start)..item_at(span.end)
    }
}

/// [`piece`] for a total cost, which may not fit in a `usize`.
pub fn span(cost: u64, shares: Shares, task: usize) -> Range<u64> {
    const STEPS: usize = 1 << 24;
    let (steps, place) = (piece(STEPS, shares, task), |step: usize| u128::from(cost) * step as u128 / STEPS as u128);
    place(steps.start) as u64..place(steps.end) as u64
}

/// Threads take the NUMA nodes in turn. This renumbers a task so that the threads of each node have consecutive shares.
pub fn grouped_by_node(Shares { count, rounds }: Shares, nodes: usize, task: usize) -> usize {
    if nodes == 1 {
        return task;
    }
    let thread = task / rounds;
    (share(count, nodes, thread % nodes).start + thread / nodes) * rounds + task % rounds
}

/// Cuts some `strips` of matrices that have `each` into the parts that belong to each of the NUMA nodes, in turn.
pub fn node_parts(strips: Range<usize>, each: usize, nodes: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let Range { start, end } = strips;
    let part = move |first: usize, node: usize| {
        let own = share(each, nodes, node);
        (start.max(first + own.start)..end.min(first + own.end), node)
    };
    let matrices = (start / each * each..end).step_by(each);
    matrices.flat_map(move |first| (0..nodes).map(move |node| part(first, node))).filter(|(own, _)| !own.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_starts_on_the_strips_of_its_own_node() {
        for (threads, nodes) in [(2, 2), (16, 2), (24, 4), (6, 1)] {
            let (shares, parts) = (shares(96, usize::MAX, threads), node_parts(0..96, 96, nodes).collect::<Vec<_>>());
            for task in 0..shares.tasks() {
                let (own, _) = &parts[task / shares.rounds % nodes];
                assert!(piece(96, shares, grouped_by_node(shares, nodes, task)).all(|strip| own.contains(&strip)));
            }
        }
        for (count, nodes) in [(7, 2), (3, 8), (10, 4)] {
            let shares = Shares { count, rounds: 3 };
            let mut tasks: Vec<_> = (0..shares.tasks()).map(|task| grouped_by_node(shares, nodes, task)).collect();
            tasks.sort_unstable();
            assert!(tasks.into_iter().eq(0..shares.tasks()));
        }
        assert!(node_parts(4..12, 5, 2).eq([(4..5, 1), (5..8, 0), (8..10, 1), (10..12, 0)]));
    }

    #[test]
    fn pieces_cover_the_items_in_order_and_end_in_single_ones() {
        for (items, threads) in (1..200).flat_map(|items| [1, 2, 7, 64].map(|threads| (items, threads.min(items)))) {
            let shares = shares(items, usize::MAX, threads);
            let pieces: Vec<_> = (0..shares.tasks()).map(|task| piece(items, shares, task)).collect();
            assert!(pieces.iter().cloned().flatten().eq(0..items));
            assert!(items > 128 || pieces.chunks(shares.rounds).all(|own| own[shares.rounds - 1].len() == 1));
        }
    }

    #[test]
    fn uneven_items_are_covered_once_in_shares_of_equal_cost() {
        let mut random = fastrand::Rng::with_seed(1);
        for threads in [2, 5, 16, 64] {
            let next = |last: &Stretch| Some(last.then(random.usize(1..50), random.usize(1..300) << 10));
            let stretches: Vec<_> = std::iter::successors(Some(Stretch::default()), next).skip(1).take(128).collect();
            let (items, total) = (stretches.iter().map(|stretch| stretch.items).sum(), stretches[127].end());
            let shares = shares(items, total as usize, threads);
            let (mut covered, mut costs) = (vec![0; 128], vec![0; threads]);
            for task in 0..shares.tasks() {
                for (stretch, covered) in stretches.iter().zip(&mut covered) {
                    let own = stretch.items_in(&span(total, shares, task));
                    assert!(own.is_empty() || own.start == *covered);
                    *covered += own.len();
                    costs[task / shares.rounds] += own.len() as u64 * stretch.cost;
                }
            }
            assert!(stretches.iter().map(|stretch| stretch.items).eq(covered));
            assert!(costs.iter().all(|cost| cost.abs_diff(total / threads as u64) <= 300 << 10));
        }
    }
}
