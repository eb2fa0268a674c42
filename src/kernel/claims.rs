//! In debug builds, checks that no two tasks of a fork write the same byte of a node's result.
//!
//! Code that writes through a [`RawView`](super::RawView) notes its bytes here. Slices that tasks get as `&mut` need no check.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::workers::Task;
use crate::error::Result;

struct Log {
    /// Scratch memory passes from task to task, so only these addresses count.
    watched: Range<usize>,
    written: Vec<Range<usize>>,
}

thread_local! {
    /// That of the task that this thread is running.
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

/// Notes a write of `count` items of `size` bytes that lie `step` apart.
#[inline(always)]
pub fn note(start: *mut u8, step: usize, size: usize, count: usize) {
    if cfg!(debug_assertions) {
        let (size, count) = if step == size { (size * count, 1) } else { (size, count) };
        record(start.addr(), step, size, count);
    }
}

fn record(start: usize, step: usize, size: usize, count: usize) {
    let _ = LOG.try_with(|log| {
        let mut log = log.borrow_mut();
        let Some(Log { written, .. }) = log.as_mut().filter(|log| size > 0 && log.watched.contains(&start)) else {
            return;
        };
        for start in (0..count).map(|item| start + item * step) {
            match written.last_mut() {
                Some(last) if last.end == start => last.end += size,
                _ => written.push(start..start + size),
            }
        }
    });
}

/// Has `fork` run the tasks, and then panics if their writes to the `watched` addresses overlap.
#[inline(always)]
pub fn checked(watched: Range<usize>, task: Task, fork: impl FnOnce(Task) -> Result<()>) -> Result<()> {
    // What a task forks on its own thread counts as its own.
    if !cfg!(debug_assertions) || LOG.try_with(|log| log.borrow().is_some()).unwrap_or(true) {
        return fork(task);
    }
    let all = Mutex::new(Vec::new());
    let outcome = fork(&|index| {
        LOG.set(Some(Log { watched: watched.clone(), written: Vec::new() }));
        let outcome = task(index);
        let written = LOG.take().into_iter().flat_map(|log| log.written);
        all.lock().unwrap_or_else(PoisonError::into_inner).extend(written.map(|bytes| (bytes, index)));
        outcome
    });
    let mut all = all.into_inner().unwrap_or_else(PoisonError::into_inner);
    all.sort_by_key(|(bytes, _)| bytes.start);
    all.into_iter().fold((0, 0), |(end, earlier), (bytes, task)| {
        let at = bytes.start - watched.start;
        assert!(bytes.start >= end || task == earlier, "tasks {earlier} and {task} both write byte {at} of the result");
        (end, earlier).max((bytes.end, task))
    });
    outcome
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use crate::kernel::{Exec, ViewMut};

    /// Two tasks write three elements each.
    fn write_from(starts: [usize; 2]) {
        let mut values = [0f32; 6];
        let output = ViewMut::over(&mut values, [6, 1, 1, 1]).raw();
        // SAFETY: the elements exist, and one thread runs both tasks.
        let write = |task: usize| unsafe { output.write([0; 3], starts[task], &[1.0; 3]) };
        Exec::serial(false).workers.for_each_writing(output, 2, write).unwrap()
    }

    #[test]
    #[should_panic(expected = "tasks 0 and 1 both write byte 8 ")]
    fn writes_may_touch_but_not_overlap() {
        write_from([3, 0]);
        write_from([0, 2]);
    }
}
