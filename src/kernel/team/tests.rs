//! Many jobs on real threads. `tests/board` checks a few jobs under every schedule.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::forecast::{Forecast, Span};
use super::replay::time_of_fork;
use super::{Replay, Shares, Team};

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
    let (mut team, everyone) = (Team::new(9, Duration::ZERO), std::sync::Barrier::new(9));
    team.start_helpers(1 << 20).unwrap();
    let leaders = AtomicUsize::new(0);
    for round in 0..300 {
        team.run(9, &|_| _ = leaders.fetch_add(everyone.wait().is_leader().into(), Relaxed));
        if round % 3 == 0 {
            team.rest();
        }
    }
    assert_eq!(leaders.into_inner(), 300);
}

#[test]
fn the_caller_visits_every_share_and_a_helper_only_a_few() {
    for count in 1..=130 {
        let shares = Shares { count, rounds: 3 };
        assert!(shares.visited_by(0).eq(0..count));
        for helper in 1..count {
            let visited: Vec<_> = shares.visited_by(helper).collect();
            assert!(visited[0] == helper && visited.len() <= 2 + count.ilog2() as usize);
            assert!(visited[1..].iter().all(|&share| share != helper && share < count));
        }
    }
}

#[test]
fn a_replay_steals_as_a_team_does_and_pays_for_the_fork() {
    // Thread 1 is done after 2 µs, and takes the second task of thread 0.
    let (microseconds, mut order) = ([10, 9, 1, 1], Vec::new());
    let time = time_of_fork(Shares { count: 2, rounds: 2 }, |task| {
        order.push(task);
        Duration::from_micros(microseconds[task])
    });
    assert_eq!((order, time), (vec![0, 2, 3, 1], Duration::from_nanos(11_000 + 1000 + 2 * 50)));
}

#[test]
fn a_replay_runs_each_task_once() {
    let (replay, runs) = (Replay::new(16), [const { AtomicUsize::new(0) }; 48]);
    replay.run(Shares { count: 16, rounds: 3 }, &|task| _ = runs[task].fetch_add(1, Relaxed));
    replay.end_step();
    assert_eq!(runs.map(AtomicUsize::into_inner), [1; 48]);
    assert_eq!((replay.forks().count, replay.step_ends().len()), (1, 1));
}

#[test]
fn a_helper_fetches_where_its_share_of_several_spans_starts() {
    let (forecast, at) = (Forecast::default(), std::ptr::without_provenance::<u8>);
    let spans = [(at(10_000), 4000), (at(30_000), 2000), (at(50_000), 2000)];
    let starts = |nodes| {
        forecast.set(&spans, 4, nodes);
        [0, 1, 2, 3].map(|thread| forecast.start_of_share(thread))
    };
    assert_eq!(starts(1), [10_000, 12_000, 30_000, 50_000].map(|start| (at(start), 2000)));
    assert_eq!(forecast.start_of_share(4), Span::default());
    assert_eq!(starts(2), [(at(10_000), 2000), (at(12_000), 2000), (at(30_000), 1000), (at(31_000), 1000)]);
}
