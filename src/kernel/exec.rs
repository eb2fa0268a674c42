//! What a kernel runs with: a team to fork on, and the choice between tuned and reference code.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::matmul::Packed;
use super::team::{Lease, Pool, Team};
use super::{View, claims};
use crate::error::Result;
use crate::simd::Level;
use crate::tensor::TensorRef;

/// The work that makes a task worth handing to another thread, in the unit of costs: one element of a simple pass.
const TASK_COST: usize = 16 * 1024;
/// The last tasks of a job are at most this many halvings of a thread's share.
const HALVINGS: u32 = 7;

/// Belongs to the thread that runs a graph. Tasks cannot capture it, so they cannot fork again.
pub struct Exec<'a> {
    pool: &'a Pool,
    wanted: usize,
    exact: bool,
    /// Taken at the first fork, so that a tiny graph never meets a thread.
    lease: RefCell<Option<Lease<'a>>>,
    reference: bool,
    /// The addresses that the current node writes.
    output: Cell<(usize, usize)>,
    /// Whether its elements may lie on one another, so that tasks have to take turns.
    tangled: Cell<bool>,
    /// The inputs of the last matrix product, until something may have changed them.
    packed: RefCell<Option<Packed>>,
    level: Level,
    is_model_weight: fn(TensorRef) -> bool,
}

impl<'a> Exec<'a> {
    pub fn new(pool: &'a Pool, threads: usize, reference: bool) -> Self {
        Self {
            pool,
            wanted: threads,
            exact: false,
            lease: RefCell::new(None),
            reference,
            output: Cell::new((0, 0)),
            tangled: Cell::new(false),
            packed: RefCell::new(None),
            level: Level::active(),
            is_model_weight: |_| false,
        }
    }

    /// Runs everything on the calling thread; a task makes one to call another kernel.
    pub fn serial(reference: bool) -> Self {
        Self::new(Pool::shared(), 1, reference)
    }

    /// Uses exactly `threads`, even if they outnumber the cores.
    pub fn exactly(threads: usize, reference: bool) -> Self {
        Self { exact: true, ..Self::new(Pool::shared(), threads, reference) }
    }

    /// Whether the caller asked for plain reference code rather than fast paths.
    pub fn is_reference(&self) -> bool {
        self.reference
    }

    /// Runs the hand-written kernels at another level that the CPU supports.
    pub fn at_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Only a tensor's buffer tells whether it is one of a model's weights, and this layer knows no buffers.
    pub fn telling_weights_by(self, is_model_weight: fn(TensorRef) -> bool) -> Self {
        Self { is_model_weight, ..self }
    }

    pub fn is_model_weight(&self, tensor: TensorRef) -> bool {
        (self.is_model_weight)(tensor)
    }

    pub(super) fn level(&self) -> Level {
        self.level
    }

    pub(super) fn take_packed(&self) -> Option<Packed> {
        self.packed.take()
    }

    pub(super) fn keep_packed(&self, packed: Packed) {
        self.packed.replace(Some(packed));
    }

    /// The thread count that the caller asked for.
    pub fn wanted_threads(&self) -> usize {
        self.wanted
    }

    /// Announces the memory that the next kernel writes, so that an input which lies there is copied first.
    #[inline]
    pub fn begin(&self, output: View) {
        let addresses = output.addresses();
        self.output.set((addresses.start, addresses.end));
        self.tangled.set(output.layout.is_tangled());
        self.packed.borrow_mut().take_if(|packed| packed.inputs.touches(addresses));
    }

    #[inline]
    pub(super) fn will_overwrite(&self, view: View) -> bool {
        let (start, end) = self.output.get();
        view.touches(start..end)
    }

    fn with_team<R>(&self, body: impl FnOnce(Option<&mut Team>) -> R) -> Result<R> {
        let mut lease = self.lease.borrow_mut();
        if lease.is_none() && self.wanted > 1 {
            *lease = Some(self.pool.lease(self.wanted, self.exact)?);
        }
        Ok(body(lease.as_mut().and_then(Lease::team)))
    }

    /// Whether an earlier node has forked.
    pub fn has_helpers(&self) -> bool {
        self.lease.borrow_mut().as_mut().is_some_and(|lease| lease.team().is_some())
    }

    /// Lets idle helpers fetch their shares of memory that a coming fork will read. It need not be valid.
    pub fn announce(&self, start: *const u8, len: usize) {
        if let Some(team) = self.lease.borrow_mut().as_mut().and_then(Lease::team) {
            team.announce(start, len);
        }
    }

    /// The threads that work of this total cost should be split for.
    pub fn threads_for(&self, cost: usize) -> Result<usize> {
        if cost < 2 * TASK_COST {
            return Ok(1);
        }
        self.with_team(|team| team.map_or(1, |team| team.threads().min(cost / TASK_COST)))
    }

    /// Runs `task` for each number below `tasks`, in parallel. After an error the remaining tasks are skipped.
    pub fn for_each(&self, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.fork(tasks, 1, &task)
    }

    /// Runs `shares` of `rounds` tasks. With more than one round, there is at most a share for each thread.
    fn fork(&self, shares: usize, rounds: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        if shares <= 1 || self.tangled.get() {
            return (0..shares * rounds).try_for_each(task);
        }
        let (start, end) = self.output.get();
        claims::checked(start..end, task, |task| self.with_team(|team| run_on(team, shares, rounds, task))?)
    }

    /// [`Self::for_each`] with a thread for each task, for tasks that may wait for one another.
    pub fn concurrently(&self, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        // Such tasks are the client's, and may write anywhere.
        self.take_packed();
        if tasks <= 1 {
            return (0..tasks).try_for_each(task);
        }
        run_on(self.pool.lease(tasks, true)?.team(), tasks, 1, &task)
    }

    /// Covers `0..items` with ranges. `cost` is the work of one item, in elements of a simple pass such as an addition.
    #[inline]
    pub fn for_ranges(
        &self,
        items: usize,
        cost: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let total = items.saturating_mul(cost);
        match self.threads_for(total)?.min(items) {
            0 => Ok(()),
            1 => task(0..items),
            threads => {
                // Each round takes half of what is left of a thread's share, and the last the rest: long streams first,
                // and at the end small pieces that even out slow cores.
                let halvings = ((total / TASK_COST).min(items) / threads).ilog2().min(HALVINGS) as usize;
                self.fork(threads, halvings + 1, &|index| {
                    let (own, round) = (share(items, threads, index / (halvings + 1)), index % (halvings + 1));
                    let start = |round: usize| own.end - if round > halvings { 0 } else { own.len() >> round };
                    task(start(round)..start(round + 1))
                })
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

/// Part `index` of `0..items` cut into `parts` nearly equal ranges.
pub(super) fn share(items: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (items / parts) + index.min(items % parts);
    if parts == 1 { 0..items } else { start(index)..start(index + 1) }
}

fn run_on(
    team: Option<&mut Team>,
    shares: usize,
    rounds: usize,
    task: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<()> {
    let Some(team) = team else { return (0..shares * rounds).try_for_each(task) };
    let failure = OnceLock::new();
    let until_failure = |index| {
        if failure.get().is_none()
            && let Err(error) = task(index)
        {
            let _ = failure.set(error);
        }
    };
    if rounds == 1 {
        team.run(shares, &until_failure)
    } else {
        team.run_shares(shares, rounds, &until_failure)
    }
    failure.into_inner().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_the_output_and_errors_come_back() {
        let (exec, mut output) = (Exec::exactly(3, false), vec![0; 100_003]);
        let number = |first: usize, part: &mut [usize]| {
            part.iter_mut().zip(first * 10..).for_each(|(item, number)| *item += number);
            Ok(())
        };
        exec.for_chunks(&mut output, 10, 100, number).unwrap();
        assert!(output.into_iter().eq(0..100_003));
        let error = exec.for_each(50, |task| if task == 31 { Err(error!("task 31")) } else { Ok(()) });
        assert_eq!(error.unwrap_err().to_string(), "task 31");
    }

    #[test]
    fn concurrent_tasks_can_wait_for_each_other() {
        let (barrier, leaders) = (std::sync::Barrier::new(5), Mutex::new(0));
        let meet = |_| {
            let leads = barrier.wait().is_leader();
            *leaders.lock().unwrap() += usize::from(leads);
            Ok(())
        };
        (0..20).for_each(|_| Exec::serial(false).concurrently(5, meet).unwrap());
        assert_eq!(*leaders.lock().unwrap(), 20);
    }
}
