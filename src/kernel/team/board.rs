//! One caller and its helpers, sharing out tasks.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::error::Result;

/// Polls of a few microseconds in all, after which a waiting thread starts to offer its core to others.
const SPINS: usize = 400;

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

    fn help(&self) {
        let mut idle_since = None;
        while !self.resting.load(Relaxed) && idle_since.is_none_or(|since: Instant| since.elapsed() < self.patience) {
            let Some(first) = spin(|| self.claim()) else {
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
        Ok(Self { board: Arc::new(Board { patience, ..Board::default() }), helpers })
    }

    pub fn threads(&self) -> usize {
        self.helpers.current_num_threads() + 1
    }

    /// Runs `task` once for each number below `tasks`, the first on this thread.
    pub fn run(&mut self, tasks: usize, task: Task) {
        assert!((1..=i32::MAX as usize).contains(&tasks));
        let board = &*self.board;
        // SAFETY: no task is out, since `&mut self` shows that the last job has ended. `Job` outlasts every use of the
        // closure, also when it unwinds.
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
            team.run(tasks, &|index| _ = runs[index].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        }
    }
}
