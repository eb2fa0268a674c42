//! Many jobs on real threads. `tests/board` checks a few jobs under every schedule.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Team;

#[test]
fn every_task_of_every_job_runs_once() {
    let mut team = Team::new(5, Duration::from_micros(30));
    team.start_helpers(1 << 20).unwrap();
    for tasks in (1..40).cycle().take(3000) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        let (count, shares) = (|index: usize| _ = runs[index].fetch_add(1, Relaxed), tasks.min(tasks % 5 + 1));
        team.run(tasks, &count);
        team.run_shares(shares, tasks / shares, &count);
        let expected = |index: usize| 1 + usize::from(index < tasks / shares * shares);
        assert!(runs.iter().enumerate().all(|(index, runs)| runs.load(Relaxed) == expected(index)));
    }
}

#[test]
fn helpers_that_are_falling_asleep_miss_no_job() {
    let (mut team, everyone) = (Team::new(3, Duration::ZERO), std::sync::Barrier::new(3));
    team.start_helpers(1 << 20).unwrap();
    let leaders = AtomicUsize::new(0);
    for round in 0..300 {
        team.run(3, &|_| _ = leaders.fetch_add(everyone.wait().is_leader().into(), Relaxed));
        if round % 3 == 0 {
            team.rest();
        }
    }
    assert_eq!(leaders.into_inner(), 300);
}
