//! State that is in use while a plugin runs, which may never return.

use std::cell::Cell;

use super::unwind::guarded_by;
use crate::error::Result;

/// Hands its value out, and takes it back afterwards. If a `longjmp` skips that, a `RefCell` stays borrowed for ever.
/// This cell is merely empty, and the next user starts with a new value.
pub struct LendingCell<T>(Cell<Option<T>>);

struct Loan<'a, T> {
    cell: &'a LendingCell<T>,
    value: Option<T>,
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        self.cell.0.set(self.value.take());
    }
}

impl<T> LendingCell<T> {
    pub const fn empty() -> Self {
        Self(Cell::new(None))
    }

    /// Calls `new` if the cell is empty. That includes a call from within `body`, whose value does not last.
    pub fn with<R>(&self, new: impl FnOnce() -> Result<T>, body: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let value = self.0.take().map_or_else(new, Ok)?;
        guarded_by(Loan { cell: self, value: None }, |loan| body(loan.value.insert(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_comes_back_after_an_error_and_after_a_nested_call() {
        let cell = LendingCell::empty();
        let add = |amount: i32| cell.with(|| Ok(0), |sum| Ok(std::mem::replace(sum, *sum + amount))).unwrap();
        assert_eq!([add(1), add(2)], [0, 1]);
        let nested = cell.with(|| Ok(0), |_| Err::<(), _>(error!("{}", add(100))));
        assert_eq!((nested.unwrap_err().to_string(), add(0)), ("0".into(), 3));
    }
}
