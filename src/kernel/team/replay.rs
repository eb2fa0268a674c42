//! Stands in for a team of any size, to predict its speed on a machine that lacks the cores.
//!
//! Every task really runs, on the calling thread, and is timed. Each imagined thread has a clock of its own, and the one
//! whose clock is earliest claims the next task by the rules of [`Shares`].

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use super::shares::Shares;

/// What a fork is taken to cost, and what each thread in it adds.
const FORK_TIME: Duration = Duration::from_nanos(1000);
const FORK_TIME_PER_THREAD: Duration = Duration::from_nanos(50);

/// Sums over the forks so far.
#[derive(Clone, Copy, Default)]
pub struct Forks {
    pub count: usize,
    /// What it took to replay them.
    pub spent: Duration,
    /// The time of their tasks.
    pub work: Duration,
    /// What they would take on the team.
    pub predicted: Duration,
}

pub struct Replay {
    threads: usize,
    forks: Cell<Forks>,
    start: Instant,
    /// When each step of the graph would end.
    step_ends: RefCell<Vec<Duration>>,
}

impl Replay {
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            forks: Cell::default(),
            start: Instant::now(),
            step_ends: RefCell::new(Vec::with_capacity(1024)),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn forks(&self) -> Forks {
        self.forks.get()
    }

    /// The time that the team would have taken so far.
    pub fn clock(&self) -> Duration {
        let Forks { spent, predicted, .. } = self.forks();
        self.start.elapsed().saturating_sub(spent) + predicted
    }

    pub fn end_step(&self) {
        self.step_ends.borrow_mut().push(self.clock());
    }

    pub fn step_ends(&self) -> Vec<Duration> {
        self.step_ends.borrow().clone()
    }

    pub fn run(&self, shares: Shares, task: &dyn Fn(usize)) {
        let (start, mut work) = (Instant::now(), Duration::ZERO);
        let predicted = time_of_fork(shares, |index| {
            let start = Instant::now();
            task(index);
            let time = start.elapsed();
            work += time;
            time
        });
        self.forks.update(|sums| Forks {
            count: sums.count + 1,
            spent: sums.spent + start.elapsed(),
            work: sums.work + work,
            predicted: sums.predicted + predicted,
        });
    }
}

/// Calls `run` for each task, in the order in which they would start. It returns the task's time.
pub(super) fn time_of_fork(shares: Shares, mut run: impl FnMut(usize) -> Duration) -> Duration {
    let Shares { count, rounds } = shares;
    let mut left: Vec<_> = (0..count).map(|share| share * rounds..(share + 1) * rounds).collect();
    let mut visits: Vec<_> = (0..count).map(|thread| shares.visited_by(thread).peekable()).collect();
    let mut clocks: BinaryHeap<_> = (0..count).map(|thread| Reverse((Duration::ZERO, thread))).collect();
    let mut end = Duration::ZERO;
    while let Some(Reverse((now, thread))) = clocks.pop() {
        while visits[thread].next_if(|&share| left[share].is_empty()).is_some() {}
        match visits[thread].peek().and_then(|&share| left[share].next()) {
            Some(task) => clocks.push(Reverse((now + run(task), thread))),
            None => end = now,
        }
    }
    end + FORK_TIME + FORK_TIME_PER_THREAD * count as u32
}
