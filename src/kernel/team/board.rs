//! One caller and its helpers, sharing out tasks.
//!
//! `tests/board` compiles this very file with loom, so it takes atomics and threads from `sync` and not from `std`.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::forecast::{Fetched, Forecast, Span};
use super::shares::Shares;
use super::sleepers::Sleepers;
use super::sync::{AtomicBool, AtomicU64, AtomicUsize, SPINS, UnsafeCell, spin_loop, thread};
use crate::kernel::scratch;
use crate::sys::cpu_set::CpuSet;
use crate::sys::threads::{Thread, as_helper};
use crate::sys::unwind::guarded_by;
use crate::sys::{float_mode, fork};

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// Keeps a value on cache lines of its own, against false sharing.
#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

#[derive(Clone, Copy)]
struct Job {
    task: Task<'static>,
    shares: Shares,
    /// The caller's floating-point mode, without which a result would depend on who computes it.
    float_mode: u64,
}

/// One thread's share of the current job. An idle helper polls only its own, so a small fork disturbs nobody else.
#[derive(Default)]
struct Posting {
    /// The end of the share's tasks in the high half, and the next task in the low half. One word holds both, so that a
    /// claim is valid for whichever job is current.
    claims: AtomicU64,
    /// Read only by holders of a task, and written only when there are none.
    job: UnsafeCell<Option<Job>>,
}

// SAFETY: `claims` and `Board::done` order every access to `job`.
unsafe impl Sync for Posting {}

impl Posting {
    fn is_open(&self) -> bool {
        offered(self.claims.load(Relaxed)).is_some()
    }

    fn claim(&self) -> Option<usize> {
        self.is_open().then(|| offered(self.claims.fetch_add(1, AcqRel)))?
    }
}

/// The task that `claims` offers, if any.
fn offered(claims: u64) -> Option<usize> {
    ((claims as u32) < (claims >> 32) as u32).then_some(claims as u32 as usize)
}

struct Board {
    /// For each thread.
    postings: Box<[CachePadded<Posting>]>,
    /// Tasks of the current job that helpers have finished.
    done: CachePadded<AtomicUsize>,
    forecast: CachePadded<Forecast>,
    sleepers: Sleepers,
    resting: AtomicBool,
    closing: AtomicBool,
    /// How long an idle helper keeps polling before it sleeps.
    patience: Duration,
}

impl Board {
    /// Claims the tasks that `thread` finds, one at a time.
    fn claims_of(&self, thread: usize, shares: Shares) -> impl Iterator<Item = usize> {
        shares.visited_by(thread).flat_map(move |share| std::iter::from_fn(move || self.postings[share].0.claim()))
    }

    /// Takes tasks until there have been none for a while.
    fn help(&self, helper: usize) {
        let (own, mut fetched) = (&self.postings[helper].0, Fetched::default());
        let mut claim_or_fetch = || loop {
            let task = own.claim();
            if task.is_some() || !self.forecast.0.fetch(helper, &mut fetched) {
                return task;
            }
        };
        let mut idle_since = None;
        while !self.resting.load(Relaxed) && idle_since.is_none_or(|since: Instant| since.elapsed() < self.patience) {
            let Some(first) = spin(&mut claim_or_fetch) else {
                idle_since.get_or_insert_with(Instant::now);
                thread::yield_now();
                continue;
            };
            // SAFETY: the job cannot end, and so its closure lives, until the tasks claimed here are reported.
            let job = own.job.with(|job| unsafe { *job }).expect("a claim implies a job");
            float_mode::adopt(job.float_mode);
            let tasks = std::iter::once(first).chain(self.claims_of(helper, job.shares));
            self.done.0.fetch_add(tasks.map(job.task).count(), Release);
            idle_since = None;
        }
    }

    /// A helper's whole life.
    fn serve(&self, helper: usize) {
        /// The caller would wait for ever for the task of a helper that has unwound.
        struct AbortOnUnwind;
        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort()
            }
        }
        let guard = AbortOnUnwind;
        let is_wanted = || self.postings[helper].0.is_open() || self.closing.load(Acquire);
        while !self.closing.load(Acquire) {
            self.help(helper);
            self.sleepers.sleep(helper, is_wanted, || scratch::trim(scratch::KEPT_BY_SLEEPER));
        }
        std::mem::forget(guard);
    }
}

fn spin<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    (0..SPINS).find_map(|_| {
        poll().or_else(|| {
            spin_loop();
            None
        })
    })
}

/// The helpers of one caller at a time.
pub struct Team {
    board: Arc<Board>,
    helpers: Vec<thread::JoinHandle<()>>,
    /// Tells a forked child that it lacks the helpers.
    generation: usize,
}

impl Team {
    /// Has no helpers yet, and room for as many as make `threads` with the caller.
    pub fn new(threads: usize, patience: Duration) -> Self {
        let board = Board {
            postings: std::iter::repeat_with(CachePadded::default).take(threads).collect(),
            done: CachePadded::default(),
            forecast: CachePadded::default(),
            sleepers: Sleepers::new(threads - 1),
            resting: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            patience,
        };
        Self { board: Arc::new(board), helpers: Vec::with_capacity(threads - 1), generation: fork::generation() }
    }

    /// Starts the helpers that are missing, which inherit this thread's CPUs and priority. If the system refuses one,
    /// the team works with those that it has.
    pub fn start_helpers(&mut self, stack_bytes: usize) -> std::io::Result<()> {
        for helper in self.threads()..self.board.postings.len() {
            let builder = thread::Builder::new().name(format!("ggml-{helper}")).stack_size(stack_bytes);
            let board = Arc::clone(&self.board);
            self.helpers.push(builder.spawn(as_helper(move || board.serve(helper)))?);
        }
        Ok(())
    }

    /// Keeps each helper on the CPUs for its number.
    pub fn pin_helpers(&self, cpus_of: impl Fn(usize) -> CpuSet) {
        for (handle, helper) in self.helpers.iter().zip(1..) {
            // SAFETY: the handle outlives this statement.
            unsafe { Thread::of(handle) }.keep_on(cpus_of(helper));
        }
    }

    /// With the caller.
    pub fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    pub fn lacks_helpers(&self) -> bool {
        self.threads() < self.board.postings.len()
    }

    /// Whether the helpers were left behind in the parent of this process.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Runs `task` once for each number below `tasks`, the first on this thread. It may be a client's code, and
    /// throw an exception of another compiler's.
    pub fn run(&mut self, tasks: usize, task: Task) {
        let shares = Shares::dealt(tasks, self.threads());
        let dealt = |place| Some(shares.dealt_at(place)).filter(|&number| number < tasks).into_iter().for_each(task);
        // SAFETY: the result is dropped before `dealt`.
        guarded_by(unsafe { self.post(shares, &dealt) }, |running| running.take_part(&dealt));
    }

    /// [`Self::run`] for up to a share of `rounds` consecutive tasks for each thread. A thread starts with the same share
    /// in every job, whose data it is likely to hold in its cache, and then takes what is left of others.
    pub fn run_shares(&mut self, shares: usize, rounds: usize, task: Task) {
        // SAFETY: the result is dropped here.
        unsafe { self.post(Shares { count: shares, rounds }, task) }.take_part(task);
    }

    /// Offers all tasks but the first to the helpers.
    ///
    /// # Safety
    /// The result is dropped, and not leaked, while `task` lives.
    #[inline(always)]
    unsafe fn post(&mut self, shares: Shares, task: Task) -> Running<'_, impl Iterator<Item = usize> + use<'_>> {
        let (board, rounds) = (&*self.board, shares.rounds);
        assert!(shares.count <= self.threads() && (1..=i32::MAX as usize).contains(&shares.tasks()));
        // SAFETY: dropping `Running` waits for every use of the closure.
        let lasting = unsafe { std::mem::transmute::<Task, Task<'static>>(task) };
        let job = Job { task: lasting, shares, float_mode: float_mode::current() };
        if board.resting.load(Relaxed) {
            board.resting.store(false, Relaxed);
        }
        board.done.0.store(0, Relaxed);
        for (share, CachePadded(posting)) in board.postings[..shares.count].iter().enumerate() {
            // SAFETY: `&mut self` shows that the last job has ended, and this share's tasks are not out yet.
            posting.job.with_mut(|slot| unsafe { *slot = Some(job) });
            let (next, end) = ((share * rounds).max(1), (share + 1) * rounds);
            posting.claims.store((end as u64) << 32 | next as u64, Release);
        }
        let running = Running { board, claims: board.claims_of(0, shares), left_to_helpers: shares.tasks() - 1 };
        board.sleepers.wake(shares.count - 1);
        running
    }

    /// Says what a coming job will read in shares, which has work for `most_threads`. Each span is spread over `nodes` NUMA
    /// nodes, and need not be valid.
    pub fn announce(&self, spans: &[Span], most_threads: usize, nodes: usize) {
        self.board.forecast.0.set(spans, self.threads().min(most_threads), nodes);
    }

    /// Sends the helpers to sleep without waiting for their patience to run out.
    pub fn rest(&self) {
        self.board.resting.store(true, Relaxed);
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.helpers));
        }
        self.board.closing.store(true, Release);
        self.rest();
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        // Their stacks and their scratch memory are then back with the system.
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

/// The caller's side of a job. Waits for the helpers when dropped. If the caller unwinds, the tasks that nobody has
/// claimed are skipped.
struct Running<'a, Claims: Iterator<Item = usize>> {
    board: &'a Board,
    claims: Claims,
    left_to_helpers: usize,
}

impl<Claims: Iterator<Item = usize>> Running<'_, Claims> {
    #[inline(always)]
    fn take_part(&mut self, task: Task) {
        task(0);
        while let Some(index) = self.claim() {
            task(index);
        }
    }

    fn claim(&mut self) -> Option<usize> {
        self.claims.next().inspect(|_| self.left_to_helpers -= 1)
    }
}

impl<Claims: Iterator<Item = usize>> Drop for Running<'_, Claims> {
    fn drop(&mut self) {
        while self.claim().is_some() {}
        while spin(|| (self.board.done.0.load(Acquire) == self.left_to_helpers).then_some(())).is_none() {
            thread::yield_now();
        }
    }
}
