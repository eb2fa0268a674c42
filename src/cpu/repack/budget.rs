//! Keeps repacked weights within the memory that is there. A weight that is declined stays in its file, which the system
//! pages in and out.
//!
//! A loader asks about each weight before it allocates any, so the total is not known. We count what we have said yes to.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::log::{self, Level};
use crate::sys::fork::PerProcess;
use crate::sys::machine;
use crate::tensor::TensorRef;

/// Left for the program's caches and compute buffers, and for the pages of declined weights: an eighth, and at least this.
const LEAST_RESERVE: usize = 256 << 20;
/// A loader asks about all its weights at once. After a pause this long, the questions are about another load.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Budget {
    /// The bytes that are not promised yet.
    left: usize,
    /// By name, since a loader may ask about a weight several times.
    promised: HashMap<Vec<u8>, usize>,
    last_asked: Option<Instant>,
    has_declined: bool,
}

impl Budget {
    fn new(spare_memory: usize) -> Self {
        Self { left: spare_memory.saturating_sub(LEAST_RESERVE.max(spare_memory / 8)), ..Self::default() }
    }

    fn promise(&mut self, name: &[u8], bytes: usize) -> bool {
        self.left += self.promised.remove(name).unwrap_or(0);
        let fits = bytes <= self.left;
        if fits {
            self.left -= bytes;
            self.promised.insert(name.to_vec(), bytes);
        }
        fits
    }
}

fn budget() -> MutexGuard<'static, Budget> {
    static BUDGET: PerProcess<Mutex<Budget>> = PerProcess::new();
    BUDGET.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether there is room for `weights` beside those that the loader has been promised.
pub fn has_room_for(weights: TensorRef) -> bool {
    let mut budget = budget();
    if budget.last_asked.is_none_or(|asked| asked.elapsed() > PAUSE) {
        *budget = Budget::new(machine::spare_memory());
    }
    budget.last_asked = Some(Instant::now());
    let fits = budget.promise(weights.name().as_bytes(), weights.nbytes());
    let is_first_refusal = !fits && !std::mem::replace(&mut budget.has_declined, true);
    // The log callback may call back into the library.
    drop(budget);
    if is_first_refusal {
        let advice = "it and other weights that do not fit are read where they lie, which is slower";
        log::line(Level::Warn, format_args!("too little memory to repack {weights}: {advice}"));
    }
    fits
}

/// The loader has allocated its weights, so the system's own figures now cover them.
pub fn settle() {
    *budget() = Budget::default();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_promised_once_each_until_only_the_reserve_is_left() {
        const GIB: usize = 1 << 30;
        let mut budget = Budget::new(8 * GIB);
        let answers = [("a", 4), ("a", 4), ("b", 4), ("c", 3), ("d", 1), ("a", 4)];
        let answers = answers.map(|(name, size)| budget.promise(name.as_bytes(), size * GIB));
        assert_eq!(answers, [true, true, false, true, false, true]);
        assert!(!Budget::new(LEAST_RESERVE).promise(b"a", 1));
    }
}
