//! One caller and its helpers, sharing out tasks.

use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::simd::prefetch;
use crate::sys::memory::ALIGNMENT;

/// Polls of a few microseconds in all, after which a waiting thread starts to offer its core to others.
const SPINS: usize = 400;

/// The most that an idle helper fetches ahead, which any L2 holds, and how much of it between two polls.
const FETCHED_AHEAD: usize = 192 * 1024;
const FETCHED_AT_ONCE: usize = 1024;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// Keeps a value on cache lines of its own.
#[repr(align(128))]
#[derive(Default)]
struct Apart<T>(T);

#[derive(Default)]
struct Posting {
    /// The job's task count in the high half, and the next task in the low half. One word holds both, so that a claim
    /// is valid for whichever job is current.
    claims: AtomicU64,
    /// Read only by holders of a task, and written only when there are none.
    task: UnsafeCell<Option<Task<'static>>>,
    /// Memory that a coming job reads, and the bytes in each thread's share. Only hints, so they may disagree.
    coming: AtomicPtr<u8>,
    coming_share: AtomicUsize,
}

// SAFETY: `claims` and `Board::done` order every access to `task`.
unsafe impl Sync for Posting {}

#[derive(Default)]
struct Board {
    posting: Apart<Posting>,
    /// Tasks of the current job that helpers have finished.
    done: Apart<AtomicUsize>,
    awake: AtomicUsize,
    resting: AtomicBool,
    /// How long an idle helper keeps polling before it sleeps.
    patience: Duration,
}

impl Board {
    fn claim(&self) -> Option<usize> {
        open(self.posting.0.claims.load(Relaxed))?;
        open(self.posting.0.claims.fetch_add(1, AcqRel))
    }

    /// Goes on fetching this helper's share of what comes next. Returns false if that is done.
    fn fetch_ahead(&self, helper: usize, (start, done): &mut (*mut u8, usize)) -> bool {
        let (coming, share) = (self.posting.0.coming.load(Relaxed), self.posting.0.coming_share.load(Relaxed));
        if coming != *start {
            (*start, *done) = (coming, 0);
        }
        if *done >= share.min(FETCHED_AHEAD) {
            return false;
        }
        let from = coming.wrapping_add(share.wrapping_mul(helper)).wrapping_add(*done);
        (0..FETCHED_AT_ONCE).step_by(ALIGNMENT).for_each(|offset| prefetch::to_l2(from.wrapping_add(offset)));
        *done += FETCHED_AT_ONCE;
        true
    }

    fn help(&self) {
        let (helper, mut fetched) = (rayon::current_thread_index().map_or(0, |index| index + 1), (null_mut(), 0));
        let mut claim_or_fetch = || loop {
            let task = self.claim();
            if task.is_some() || !self.fetch_ahead(helper, &mut fetched) {
                return task;
            }
        };
        let mut idle_since = None;
        while !self.resting.load(Relaxed) && idle_since.is_none_or(|since: Instant| since.elapsed() < self.patience) {
            let Some(first) = spin(&mut claim_or_fetch) else {
                idle_since.get_or_insert_with(Instant::now);
                std::thread::yield_now();
                continue;
            };
            // SAFETY: the job cannot end, and so its closure lives, until the tasks claimed here are reported.
            let task = unsafe { *self.posting.0.task.get() }.expect("a claim implies a job");
            let finished = std::iter::once(first).chain(std::iter::from_fn(|| self.claim())).map(task).count();
            self.done.0.fetch_add(finished, Release);
            idle_since = None;
        }
        self.awake.fetch_sub(1, SeqCst);
    }

    /// A job that was posted just as this helper left has counted on it, so it looks once more.
    fn serve(&self) {
        loop {
            self.help();
            if open(self.posting.0.claims.load(SeqCst)).is_none() {
                return;
            }
            self.resting.store(false, Relaxed);
            self.awake.fetch_add(1, SeqCst);
        }
    }
}

/// The task that `claims` offers, if any.
fn open(claims: u64) -> Option<usize> {
    ((claims as u32) < (claims >> 32) as u32).then_some(claims as u32 as usize)
}

fn spin<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    (0..SPINS).find_map(|_| {
        poll().or_else(|| {
            std::hint::spin_loop();
            None
        })
    })
}

/// The helpers of one caller at a time. Rayon owns their threads, and holds them while they sleep.
pub struct Team {
    board: Arc<Board>,
    helpers: rayon::ThreadPool,
    /// For each share, the tasks that have been claimed from it.
    taken: Vec<Apart<AtomicUsize>>,
}

impl Team {
    /// `threads` counts the caller and is at least 2. Each helper first runs `on_start` with its number, from 1.
    pub fn new(threads: usize, patience: Duration, on_start: impl Fn(usize) + Send + Sync + 'static) -> Result<Self> {
        assert!(threads > 1);
        let helpers = rayon::ThreadPoolBuilder::new()
            .num_threads(threads - 1)
            .thread_name(|index| format!("ggml-{}", index + 1))
            .start_handler(move |index| on_start(index + 1))
            .build()
            .map_err(|cause| error!(OutOfMemory: "cannot start {threads} threads: {cause}"))?;
        let taken = std::iter::repeat_with(Apart::default).take(threads).collect();
        Ok(Self { board: Arc::new(Board { patience, ..Board::default() }), helpers, taken })
    }

    pub fn threads(&self) -> usize {
        self.helpers.current_num_threads() + 1
    }

    /// Runs `task` once for each number below `tasks`, the first on this thread.
    pub fn run(&mut self, tasks: usize, task: Task) {
        // SAFETY: `&mut self` shows that the last job has ended.
        unsafe { self.post(tasks, task) }
    }

    /// [`Self::run`] for up to a share of `rounds` consecutive tasks for each thread. A thread starts with the same share
    /// in every job, whose data it is likely to hold in its cache, and then takes what is left of the others.
    pub fn run_shares(&mut self, shares: usize, rounds: usize, task: Task) {
        let (taken, helpers) = (&self.taken[..shares], &self.helpers);
        taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        let work = |offered: usize| {
            let own = helpers.current_thread_index().map_or(0, |helper| helper + 1);
            let home = if shares == helpers.current_num_threads() + 1 { own } else { offered };
            for share in (home..shares).chain(0..home) {
                let taken = &taken[share].0;
                while taken.load(Relaxed) < rounds
                    && let round = taken.fetch_add(1, Relaxed)
                    && round < rounds
                {
                    task(share * rounds + round);
                }
            }
        };
        // SAFETY: as above.
        unsafe { self.post(shares, &work) }
    }

    /// # Safety
    /// No other job is running.
    unsafe fn post(&self, tasks: usize, task: Task) {
        assert!((1..=i32::MAX as usize).contains(&tasks));
        let board = &*self.board;
        // SAFETY: no task is out. `Job` outlasts every use of the closure, also when it unwinds.
        unsafe { *board.posting.0.task.get() = Some(std::mem::transmute::<Task, Task<'static>>(task)) };
        board.done.0.store(0, Relaxed);
        board.posting.0.claims.store((tasks as u64) << 32 | 1, SeqCst);
        let mut job = Job { board, left_to_helpers: tasks - 1 };
        self.wake(tasks.min(self.threads()) - 1);
        task(0);
        while let Some(index) = job.claim() {
            task(index);
        }
    }

    /// Says what a coming job will read in shares.
    pub fn announce(&self, start: *const u8, len: usize) {
        self.board.posting.0.coming_share.store(len / self.threads(), Relaxed);
        self.board.posting.0.coming.store(start.cast_mut(), Relaxed);
    }

    fn wake(&self, wanted: usize) {
        for _ in self.board.awake.load(SeqCst)..wanted {
            self.board.resting.store(false, Relaxed);
            self.board.awake.fetch_add(1, Relaxed);
            let board = Arc::clone(&self.board);
            self.helpers.spawn(move || board.serve());
        }
    }

    /// Sends the helpers to sleep without waiting for their patience to run out.
    pub fn rest(&self) {
        self.board.resting.store(true, Relaxed);
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.rest();
    }
}

/// Waits for the helpers when dropped. If a client's callback throws, the tasks that nobody has claimed are skipped.
struct Job<'a> {
    board: &'a Board,
    left_to_helpers: usize,
}

impl Job<'_> {
    fn claim(&mut self) -> Option<usize> {
        self.board.claim().inspect(|_| self.left_to_helpers -= 1)
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        while self.claim().is_some() {}
        while spin(|| (self.board.done.0.load(Acquire) == self.left_to_helpers).then_some(())).is_none() {
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_of_every_job_runs_once() {
        let mut team = Team::new(5, Duration::from_micros(30), |_| ()).unwrap();
        for tasks in (1..40).cycle().take(3000) {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let (count, shares) = (|index: usize| _ = runs[index].fetch_add(1, Relaxed), tasks.min(tasks % 5 + 1));
            team.run(tasks, &count);
            team.run_shares(shares, tasks / shares, &count);
            let expected = |index: usize| 1 + usize::from(index < tasks / shares * shares);
            assert!(runs.iter().enumerate().all(|(index, runs)| runs.load(Relaxed) == expected(index)));
        }
    }
}
