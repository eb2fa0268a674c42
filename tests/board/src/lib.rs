//! Runs the library's own `board.rs` under loom, which tries the interleavings of its threads and the stale values that
//! its memory orderings allow. A data race, a lost wake-up or a task that does not run exactly once fails a test.
//!
//!     cargo test -p ggml-rs-board-model

#![cfg(test)]

#[expect(dead_code, reason = "the model neither places threads nor prefetches")]
#[path = "../../../src/kernel/team/board.rs"]
mod board;
#[path = "../../../src/kernel/team/forecast.rs"]
mod forecast;
#[path = "../../../src/kernel/team/shares.rs"]
mod shares;
#[path = "../../../src/kernel/team/sleepers.rs"]
mod sleepers;
mod stand_ins;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use board::Team;
use loom::cell::UnsafeCell;
use loom::sync::mpsc;
use sleepers::Sleepers;
use stand_ins::{kernel, simd, sync, sys};

/// Runs `scenario` with every schedule that interrupts a thread at most `preemptions` times.
fn explore(preemptions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(scenario);
}

/// Explores a team of `threads`. The helpers have no patience, so each poll that finds no task sends one to sleep.
fn check(threads: usize, preemptions: usize, scenario: fn(&mut Team)) {
    explore(preemptions, move || {
        let mut team = Team::new(threads, Duration::ZERO);
        team.start_helpers(1 << 16).unwrap();
        scenario(&mut team);
    });
}

/// A count for each task, in ordinary memory: loom fails on any two accesses that the board has not ordered.
struct Runs(Vec<UnsafeCell<usize>>);

// SAFETY: loom runs one thread at a time, and panics before an access that would race.
unsafe impl Sync for Runs {}

impl Runs {
    fn new(tasks: usize) -> Self {
        Self((0..tasks).map(|_| UnsafeCell::new(0)).collect())
    }

    fn count(&self, task: usize) {
        // SAFETY: as for `Sync`.
        self.0[task].with_mut(|runs| unsafe { *runs += 1 });
    }

    fn counts(&self) -> Vec<usize> {
        // SAFETY: as for `Sync`.
        self.0.iter().map(|runs| runs.with(|runs| unsafe { *runs })).collect()
    }
}

/// Runs a job that the caller cannot finish alone: its own task waits for another. Custom ops may do that.
fn run_with_help(team: &mut Team) {
    struct Channel(mpsc::Sender<()>, mpsc::Receiver<()>);
    // SAFETY: only the caller receives.
    unsafe impl Sync for Channel {}
    let (sender, receiver) = mpsc::channel();
    let channel = &Channel(sender, receiver);
    team.run(2, &move |task| if task == 0 { channel.1.recv().unwrap() } else { channel.0.send(()).unwrap() });
}

#[test]
fn each_task_of_consecutive_jobs_runs_once_and_the_caller_sees_its_writes() {
    check(2, 4, |team| {
        let runs = Runs::new(3);
        team.run(2, &|task| runs.count(task));
        assert_eq!(runs.counts(), [1, 1, 0]);
        team.run(3, &|task| runs.count(task));
        assert_eq!(runs.counts(), [2, 2, 1]);
    });
}

#[test]
fn two_helpers_never_take_the_same_task() {
    check(3, 1, |team| {
        let runs = Runs::new(3);
        team.run(3, &|task| runs.count(task));
        assert_eq!(runs.counts(), [1; 3]);
    });
}

#[test]
fn tasks_that_are_taken_from_another_share_run_once() {
    check(2, 2, |team| {
        let runs = Runs::new(4);
        for job in 1..=2 {
            team.run_shares(2, 2, &|task| runs.count(task));
            assert_eq!(runs.counts(), [job; 4]);
        }
    });
}

#[test]
fn a_helper_that_is_falling_asleep_misses_no_job() {
    check(2, 4, |team| {
        run_with_help(team);
        team.rest();
        run_with_help(team);
    });
}

#[test]
fn a_helper_wakes_the_one_that_the_caller_has_left_asleep() {
    // A whole team of four has too many schedules with an interruption. The next test has those of its sleepers.
    check(4, 0, |team| {
        // Each task but the last waits for the next, so all four threads are needed.
        struct Channels([(mpsc::Sender<()>, mpsc::Receiver<()>); 3]);
        // SAFETY: one task uses each end.
        unsafe impl Sync for Channels {}
        let channels = &Channels(std::array::from_fn(|_| mpsc::channel()));
        // Lets the helpers fall asleep.
        (0..3).for_each(|_| loom::thread::yield_now());
        team.run(4, &move |task| {
            channels.0.get(task).inspect(|(_, from_next)| from_next.recv().unwrap());
            task.checked_sub(1).inspect(|&previous| channels.0[previous].0.send(()).unwrap());
        });
    });
}

/// The caller wakes two of three helpers, so the last one depends on them.
#[test]
fn no_wake_up_is_lost_among_four_threads() {
    explore(1, || {
        let (sleepers, posted) = (Arc::new(Sleepers::new(3)), Arc::new(sync::AtomicBool::new(false)));
        let helpers = [1, 2, 3].map(|helper| {
            let (sleepers, posted) = (Arc::clone(&sleepers), Arc::clone(&posted));
            loom::thread::spawn(move || sleepers.sleep(helper, || posted.load(Relaxed), || ()))
        });
        // Lets the helpers fall asleep.
        loom::thread::yield_now();
        posted.store(true, Release);
        sleepers.wake(3);
        helpers.into_iter().for_each(|helper| helper.join().unwrap());
    });
}

#[test]
fn a_task_runs_in_the_floating_point_mode_of_its_job() {
    check(2, 3, |team| {
        for mode in 1..=2 {
            sys::float_mode::adopt(mode);
            team.run(2, &|_| assert_eq!(sys::float_mode::current(), mode));
        }
    });
}
