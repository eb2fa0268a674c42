//! One caller and its helpers, sharing out tasks.
//!
//! `tests/board` compiles this very file with loom, so it takes atomics and threads from `sync` and not from `std`.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use super::sync::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, SPINS, UnsafeCell, fence, spin_loop, thread};
use crate::kernel::scratch;
use crate::simd::prefetch;
use crate::sys::cpu_set::CpuSet;
use crate::sys::memory::ALIGNMENT;
use crate::sys::threads::Thread;
use crate::sys::{float_mode, fork};

/// The most that an idle helper fetches ahead, which any L2 holds, and how much of it between two polls.
const FETCHED_AHEAD: usize = 192 * 1024;
const FETCHED_AT_ONCE: usize = 1024;

type Task<'a> = &'a (dyn Fn(usize) + Sync);
/// Takes the number of a task, and that of the thread in its team. The caller is thread 0.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Keeps a value on cache lines of its own, against false sharing.
#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

#[derive(Default)]
struct Posting {
    /// The job's task count in the high half, and the next task in the low half. One word holds both, so that a claim
    /// is valid for whichever job is current.
    claims: AtomicU64,
    /// Read only by holders of a task, and written only when there are none.
    work: UnsafeCell<Option<Work<'static>>>,
    /// The caller's floating-point mode, without which a result would depend on who computes it.
    float_mode: AtomicU64,
    /// Memory that a coming job reads, and the bytes in each thread's share. Only hints, so they may disagree.
    coming: AtomicPtr<u8>,
    coming_share: AtomicUsize,
}

// SAFETY: `claims` and `Board::done` order every access to `work`.
unsafe impl Sync for Posting {}

#[derive(Default)]
struct Board {
    posting: CachePadded<Posting>,
    /// Tasks of the current job that helpers have finished.
    done: CachePadded<AtomicUsize>,
    /// For each helper. Whoever clears a flag wakes that helper.
    asleep: Box<[AtomicBool]>,
    resting: AtomicBool,
    closing: AtomicBool,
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

    /// Takes tasks until there have been none for a while.
    fn help(&self, helper: usize) {
        let mut fetched = (null_mut(), 0);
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
                thread::yield_now();
                continue;
            };
            // SAFETY: the job cannot end, and so its closure lives, until the tasks claimed here are reported.
            let work = self.posting.0.work.with(|work| unsafe { *work }).expect("a claim implies a job");
            float_mode::adopt(self.posting.0.float_mode.load(Relaxed));
            let tasks = std::iter::once(first).chain(std::iter::from_fn(|| self.claim()));
            self.done.0.fetch_add(tasks.map(|task| work(task, helper)).count(), Release);
            idle_since = None;
        }
    }

    fn sleep(&self, helper: usize) {
        let asleep = &self.asleep[helper - 1];
        asleep.store(true, Relaxed);
        // Pairs with the fence in `Team::wake`: either the caller sees the flag and wakes us, or we see its job here.
        fence(SeqCst);
        if open(self.posting.0.claims.load(Relaxed)).is_some() {
            return asleep.store(false, Relaxed);
        }
        scratch::trim(scratch::KEPT_BY_SLEEPER);
        while asleep.load(Acquire) && !self.closing.load(Acquire) {
            thread::park();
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
        while !self.closing.load(Acquire) {
            self.help(helper);
            self.sleep(helper);
        }
        std::mem::forget(guard);
    }
}

/// The task that `claims` offers, if any.
fn open(claims: u64) -> Option<usize> {
    ((claims as u32) < (claims >> 32) as u32).then_some(claims as u32 as usize)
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
    /// For each share, the tasks that have been claimed from it.
    taken: Vec<CachePadded<AtomicUsize>>,
    /// Tells a forked child that it lacks the helpers.
    generation: usize,
}

impl Team {
    /// Has no helpers yet, and room for as many as make `threads` with the caller.
    pub fn new(threads: usize, patience: Duration) -> Self {
        let asleep = (1..threads).map(|_| AtomicBool::new(false)).collect();
        Self {
            board: Arc::new(Board { asleep, patience, ..Board::default() }),
            helpers: Vec::with_capacity(threads - 1),
            taken: std::iter::repeat_with(CachePadded::default).take(threads).collect(),
            generation: fork::generation(),
        }
    }

    /// Starts the helpers that are missing, which inherit this thread's CPUs and priority. If the system refuses one,
    /// the team works with those that it has.
    pub fn start_helpers(&mut self, stack_bytes: usize) -> std::io::Result<()> {
        for helper in self.threads()..self.taken.len() {
            let builder = thread::Builder::new().name(format!("ggml-{helper}")).stack_size(stack_bytes);
            let board = Arc::clone(&self.board);
            self.helpers.push(builder.spawn(move || board.serve(helper))?);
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
        self.threads() < self.taken.len()
    }

    /// Whether the helpers were left behind in the parent of this process.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Runs `task` once for each number below `tasks`, the first on this thread.
    pub fn run(&mut self, tasks: usize, task: Task) {
        // SAFETY: `&mut self` shows that the last job has ended.
        unsafe { self.post(tasks, &|index, _| task(index)) }
    }

    /// [`Self::run`] for up to a share of `rounds` consecutive tasks for each thread. A thread starts with the same share
    /// in every job, whose data it is likely to hold in its cache, and then takes what is left of the others.
    pub fn run_shares(&mut self, shares: usize, rounds: usize, task: Task) {
        let (taken, threads) = (&self.taken[..shares], self.threads());
        taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        let work = |offered: usize, own: usize| {
            let home = if shares == threads { own } else { offered };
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
    unsafe fn post(&self, tasks: usize, work: Work) {
        assert!((1..=i32::MAX as usize).contains(&tasks));
        let board = &*self.board;
        // SAFETY: no task is out. `Job` outlasts every use of the closure, also when it unwinds.
        board.posting.0.work.with_mut(|slot| unsafe { *slot = Some(std::mem::transmute::<Work, Work<'static>>(work)) });
        board.posting.0.float_mode.store(float_mode::current(), Relaxed);
        if board.resting.load(Relaxed) {
            board.resting.store(false, Relaxed);
        }
        board.done.0.store(0, Relaxed);
        board.posting.0.claims.store((tasks as u64) << 32 | 1, Release);
        let mut job = Job { board, left_to_helpers: tasks - 1 };
        self.wake(tasks - 1);
        work(0, 0);
        while let Some(index) = job.claim() {
            work(index, 0);
        }
    }

    /// Says what a coming job will read in shares.
    pub fn announce(&self, start: *const u8, len: usize) {
        self.board.posting.0.coming_share.store(len / self.threads(), Relaxed);
        self.board.posting.0.coming.store(start.cast_mut(), Relaxed);
    }

    /// Wakes those of the first `wanted` helpers that sleep, for the job that was just posted.
    fn wake(&self, wanted: usize) {
        // Pairs with the fence in `Board::sleep`.
        fence(SeqCst);
        for (asleep, helper) in self.board.asleep.iter().zip(&self.helpers).take(wanted) {
            if asleep.load(Relaxed) && asleep.swap(false, AcqRel) {
                helper.thread().unpark();
            }
        }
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

/// Waits for the helpers when dropped. If the caller unwinds, the tasks that nobody has claimed are skipped.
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
            thread::yield_now();
        }
    }
}
