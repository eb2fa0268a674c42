//! Worker threads.
//!
//! There are no barriers. The calling thread posts a job of numbered tasks, everyone claims tasks, and the job is over
//! when its tasks are done. A worker that is asleep or descheduled therefore delays nobody, unless it holds a task.

mod board;
mod forecast;
mod placement;
mod pool;
mod replay;
mod shares;
mod sleepers;
mod sync;
#[cfg(test)]
mod tests;

pub use board::Team;
pub use forecast::{MOST_SPANS, Span};
pub use placement::usable_threads;
pub use pool::{DEFAULT_THREADS, Lease, MAX_THREADS, Pool, PoolParams, PoolPtr, Priority, RawPriority};
pub use replay::Replay;
pub use shares::Shares;
