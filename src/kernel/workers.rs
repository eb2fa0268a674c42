//! Forks: cuts work into tasks, and runs them on a team that is borrowed from a pool.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::cut::{self, TASK_COST};
use super::team::{Lease, Pool, Replay, Shares, Span, Team};
use super::view::Grid;
use super::{Part, RawView, ViewMut, claims};
use crate::error::Result;
use crate::tensor::Shape;

pub(super) type Task<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// Belongs to the thread that runs a graph. Tasks cannot capture it, so they cannot fork again.
pub struct Workers<'a> {
    pool: &'a Pool,
    wanted: usize,
    /// Whether to use `wanted` threads even if they outnumber the cores.
    exact: bool,
    /// Taken at the first fork, so that a tiny graph never meets a thread.
    lease: RefCell<Option<Lease<'a>>>,
    /// For custom ops that ask for more threads than can run at once.
    crowded_lease: RefCell<Option<Lease<'a>>>,
    /// Stands in for the team, except under custom ops.
    pub(super) replay: Option<&'a Replay>,
}

impl<'a> Workers<'a> {
    pub(super) fn new(pool: &'a Pool, wanted: usize, exact: bool) -> Self {
        Self { pool, wanted, exact, lease: RefCell::new(None), crowded_lease: RefCell::new(None), replay: None }
    }

    /// The thread count that the caller asked for.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    fn with_team<R>(&self, body: impl FnOnce(Option<&mut Team>) -> R) -> R {
        let mut lease = self.lease.borrow_mut();
        if lease.is_none() && self.wanted > 1 {
            *lease = Some(self.pool.lease(self.wanted, self.exact));
        }
        body(lease.as_mut().and_then(Lease::team))
    }

    pub fn replay(&self) -> Option<&'a Replay> {
        self.replay
    }

    fn team_size(&self) -> usize {
        self.replay.map_or_else(|| self.with_team(|team| team.map_or(1, |team| team.threads())), Replay::threads)
    }

    /// Whether an earlier node has forked.
    pub fn has_helpers(&self) -> bool {
        self.lease.borrow_mut().as_mut().is_some_and(|lease| lease.team().is_some())
            || self.replay.is_some_and(|replay| replay.threads() > 1 && replay.forks().count > 0)
    }

    /// Lets idle helpers fetch their shares of memory that a coming fork will read, as [`Team::announce`] says.
    pub fn announce(&self, spans: &[Span], most_threads: usize, nodes: usize) {
        if let Some(team) = self.lease.borrow_mut().as_mut().and_then(Lease::team) {
            team.announce(spans, most_threads, nodes);
        }
    }

    /// The threads that work of this total cost should be split for.
    pub fn threads_for(&self, cost: usize) -> Result<usize> {
        if cost < 2 * TASK_COST {
            return Ok(1);
        }
        Ok(self.team_size().min(cost / TASK_COST))
    }

    /// Runs `task` for each number below `tasks`, in parallel. After an error the remaining tasks are skipped.
    #[cfg(any(test, feature = "__internals"))]
    pub fn for_each(&self, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.deal(&[], tasks, &task)
    }

    /// [`Self::for_each`] for tasks that write different elements of `output`.
    pub(super) fn for_each_writing(
        &self,
        output: RawView,
        tasks: usize,
        task: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        self.deal(&[output], tasks, &task)
    }

    fn deal(&self, outputs: &[RawView], tasks: usize, task: Task) -> Result<()> {
        let shares = Shares::dealt(tasks, if tasks > 1 { self.team_size() } else { 1 });
        if may_share_addresses(outputs) {
            return (0..tasks).try_for_each(task);
        }
        self.fork(outputs, shares, &|place| {
            Some(shares.dealt_at(place)).filter(|&number| number < tasks).map_or(Ok(()), task)
        })
    }

    fn fork(&self, outputs: &[RawView], shares: Shares, task: Task) -> Result<()> {
        if shares.tasks() <= 1 || may_share_addresses(outputs) {
            return (0..shares.tasks()).try_for_each(task);
        }
        let watched = outputs.first().map_or(0..0, RawView::addresses);
        claims::checked(watched, task, |task| self.run_until_failure(shares, task))
    }

    fn run_until_failure(&self, shares: Shares, task: Task) -> Result<()> {
        let failure = OnceLock::new();
        let until_failure = |index| {
            if failure.get().is_none()
                && let Err(error) = task(index)
            {
                let _ = failure.set(error);
            }
        };
        match self.replay {
            _ if shares.count == 1 => (0..shares.tasks()).for_each(until_failure),
            Some(replay) => replay.run(shares, &until_failure),
            None => self.with_team(|team| match team {
                Some(team) => team.run_shares(shares.count, shares.rounds, &until_failure),
                None => (0..shares.tasks()).for_each(until_failure),
            }),
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Runs a client's tasks, which may wait for one another, each on a thread of its own. A task gets its number and
    /// their count, which is below `most` only if the system refuses threads.
    pub(super) fn concurrently(&self, most: usize, task: impl Fn(usize, usize) + Sync) {
        let run = |team: Option<&mut Team>| match team {
            Some(team) => {
                let tasks = most.min(team.threads());
                team.run(tasks, &|index| task(index, tasks))
            }
            None => task(0, 1),
        };
        if most <= 1 {
            run(None);
        } else if self.with_team(|team| team.is_some_and(|team| team.threads() >= most)) {
            self.with_team(run);
        } else {
            let mut lease = self.crowded_lease.borrow_mut();
            lease.take_if(|lease| lease.wanted() < most);
            run(lease.get_or_insert_with(|| self.pool.lease(most, true)).team());
        }
        // A task may have computed a graph of its own, on another pool.
        self.pool.place_caller();
    }

    /// Covers `0..items` with ranges. `cost` is the work of one item, in elements of a simple pass such as an addition.
    #[inline]
    pub fn for_ranges(
        &self,
        items: usize,
        cost: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.for_ranges_writing(&[], items, cost, task)
    }

    /// [`Self::for_ranges`] for items that write different elements of `outputs`.
    #[inline]
    pub(super) fn for_ranges_writing(
        &self,
        outputs: &[RawView],
        items: usize,
        cost: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.for_long_ranges_writing(outputs, items, cost, 1, task)
    }

    /// [`Self::for_ranges_writing`] for tasks that are slow to start. As many threads take part, but their last pieces are
    /// this many times `longer`.
    #[inline]
    pub(super) fn for_long_ranges_writing(
        &self,
        outputs: &[RawView],
        items: usize,
        cost: usize,
        longer: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let total = items.saturating_mul(cost);
        match self.threads_for(total)?.min(items) {
            0 => Ok(()),
            1 => task(0..items),
            threads => {
                let shares = cut::shares(items, total / longer, threads);
                self.fork(outputs, shares, &|index| unless_empty(cut::piece(items, shares, index), &task))
            }
        }
    }

    /// [`Self::for_long_ranges_writing`] for items of uneven costs, which add up to `total`. A task gets a span of that sum,
    /// and finds its items by their [`Stretch`](cut::Stretch). The sum has an equal part for each of `nodes` NUMA nodes.
    #[inline]
    pub(super) fn for_spans_writing(
        &self,
        outputs: &[RawView],
        items: usize,
        total: u64,
        nodes: usize,
        longer: usize,
        task: impl Fn(Range<u64>) -> Result<()> + Sync,
    ) -> Result<()> {
        let cost = usize::try_from(total).unwrap_or(usize::MAX);
        match self.threads_for(cost)?.min(items) {
            0 => Ok(()),
            1 => task(0..total),
            threads => {
                let shares = cut::shares(items, cost / longer, threads);
                let span = |index| cut::span(total, shares, cut::grouped_by_node(shares, nodes, index));
                self.fork(outputs, shares, &|index| task(span(index)))
            }
        }
    }

    /// Cuts `output` into items of `item_len`, and gives each task the number of its first item and its items' memory.
    pub fn for_chunks<T: Send>(
        &self,
        output: &mut [T],
        item_len: usize,
        cost: usize,
        task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (len, start) = (output.len(), output.as_mut_ptr().expose_provenance());
        self.for_ranges(len.div_ceil(item_len.max(1)), cost, |items| {
            let (from, to) = (items.start * item_len, len.min(items.end * item_len));
            let start = std::ptr::with_exposed_provenance_mut::<T>(start);
            // SAFETY: the ranges are disjoint and lie inside `output`, which stays borrowed.
            task(items.start, unsafe { std::slice::from_raw_parts_mut(start.add(from), to - from) })
        })
    }

    /// Cuts `outputs`, which have one shape, into boxes of up to `size` elements that each cost `cost`. A task gets some
    /// consecutive boxes, counted with dimension 0 fastest.
    pub fn for_parts<const N: usize>(
        &self,
        outputs: [ViewMut; N],
        size: Shape,
        cost: usize,
        task: impl Fn(&mut dyn Iterator<Item = Part<N>>) -> Result<()> + Sync,
    ) -> Result<()> {
        let grid = Grid::new(outputs, size);
        // SAFETY: each number goes to one task, and boxes that may share addresses take turns.
        let part = |number: usize| unsafe { grid.part(number) };
        self.for_ranges_writing(grid.outputs(), grid.len(), cost, |numbers| task(&mut numbers.map(part)))
    }

    /// Hands out `items`, such as tuples of slices cut from several outputs, each costing `cost`.
    pub fn for_items<T: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        cost: usize,
        task: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let (count, items) = (items.len(), Mutex::new(items));
        let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
        self.for_ranges(count, cost, |range| std::iter::from_fn(next).take(range.len()).try_for_each(&task))
    }
}

/// True if two elements may share an address, as under a stride of 0. Such outputs are written by one thread.
fn may_share_addresses(outputs: &[RawView]) -> bool {
    let meets_an_earlier = |index: usize| outputs[..index].iter().any(|earlier| earlier.overlaps(&outputs[index]));
    (0..outputs.len()).any(|index| outputs[index].layout.may_overlap_itself() || meets_an_earlier(index))
}

fn unless_empty(items: Range<usize>, task: impl Fn(Range<usize>) -> Result<()>) -> Result<()> {
    if items.is_empty() { Ok(()) } else { task(items) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;
    use crate::kernel::Exec;
    use crate::tensor::Layout;

    #[test]
    fn chunks_cover_the_output_and_errors_come_back() {
        let (exec, mut output) = (Exec::exactly(3, false), vec![0; 100_003]);
        let number = |first: usize, part: &mut [usize]| {
            part.iter_mut().zip(first * 10..).for_each(|(item, number)| *item += number);
            Ok(())
        };
        exec.workers.for_chunks(&mut output, 10, 100, number).unwrap();
        assert!(output.into_iter().eq(0..100_003));
        let error = exec.workers.for_each(50, |task| if task == 31 { Err(error!("task 31")) } else { Ok(()) });
        assert_eq!(error.unwrap_err().to_string(), "task 31");
    }

    #[test]
    fn parts_cover_the_output_once_and_know_their_place() {
        let (shape, mut output) = ([7, 30, 5, 2], vec![0f32; 7 * 30 * 5 * 2]);
        let mark = |parts: &mut dyn Iterator<Item = Part<1>>| {
            for Part { ranges, views: [mut view] } in parts {
                for row @ [i1, i2, i3] in view.rows(0..view.layout().rows()) {
                    let line = ranges[1].start + i1 + 30 * (ranges[2].start + i2 + 5 * (ranges[3].start + i3));
                    let mut values = vec![0.0; ranges[0].len()];
                    view.as_view().read(row, 0, &mut values)?;
                    values.iter_mut().zip(ranges[0].clone()).for_each(|(value, i0)| *value += (7 * line + i0) as f32);
                    view.write(row, 0, &values)?;
                }
            }
            Ok(())
        };
        let outputs = [ViewMut::over(&mut output, shape)];
        Exec::exactly(3, false).workers.for_parts(outputs, [4, 8, 2, 1], TASK_COST, mark).unwrap();
        assert!(output.iter().enumerate().all(|(index, &value)| value == index as f32));
    }

    #[test]
    fn parts_that_share_addresses_take_turns() {
        let (mut memory, caller) = ([0f32; 4], std::thread::current().id());
        let layout = Layout { dtype: Type::F32, shape: [4, 500, 1, 1], strides: [4, 0, 0, 0] };
        let output = ViewMut::over(&mut memory, [4, 1, 1, 1]).window(layout, 0).unwrap();
        let write = |parts: &mut dyn Iterator<Item = Part<1>>| {
            assert_eq!(std::thread::current().id(), caller);
            for Part { ranges, views: [mut view] } in parts {
                view.write([0; 3], 0, &[ranges[1].start as f32; 4])?;
            }
            Ok(())
        };
        Exec::exactly(3, false).workers.for_parts([output], [4, 1, 1, 1], TASK_COST, write).unwrap();
        assert_eq!(memory, [499.0; 4]);
    }

    #[test]
    fn concurrent_tasks_can_wait_for_each_other() {
        let (barrier, leaders) = (std::sync::Barrier::new(5), Mutex::new(0));
        let meet = |_, _| {
            let leads = barrier.wait().is_leader();
            *leaders.lock().unwrap() += usize::from(leads);
        };
        (0..20).for_each(|_| Exec::serial(false).workers.concurrently(5, meet));
        assert_eq!(*leaders.lock().unwrap(), 20);
    }
}
