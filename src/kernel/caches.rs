//! What one node leaves for later nodes of its graph.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;

use super::matmul::{EarlyResult, Packed};
use crate::tensor::TensorRef;

#[derive(Default)]
pub struct Caches {
    /// The inputs of the last matrix product, until something may have changed them.
    packed: RefCell<Option<Packed>>,
    early: RefCell<Vec<EarlyResult>>,
    was_emptied: Cell<bool>,
    remembered: RefCell<Option<Box<dyn Any>>>,
}

impl Caches {
    pub(super) fn take_packed(&self) -> Option<Packed> {
        self.packed.take()
    }

    pub(super) fn keep_packed(&self, packed: Packed) {
        self.packed.replace(Some(packed));
    }

    pub(super) fn keep_early(&self, results: Vec<EarlyResult>) {
        self.early.borrow_mut().extend(results);
    }

    /// The result of `node`, if it has been computed ahead of its turn.
    #[inline]
    pub fn take_early(&self, node: TensorRef) -> Option<EarlyResult> {
        let mut early = self.early.borrow_mut();
        let place = early.iter().position(|result| result.node == node)?;
        Some(early.swap_remove(place))
    }

    /// False once all has been forgotten. That is likely to happen again, so work that is done early would be lost.
    pub fn are_lasting(&self) -> bool {
        !self.was_emptied.get()
    }

    /// Drops what was made from these addresses. [`Node`](super::Node) calls it for all that a kernel can write.
    #[inline]
    pub fn forget(&self, addresses: Range<usize>) {
        self.packed.borrow_mut().take_if(|packed| packed.inputs.touches(addresses.clone()));
        self.early.borrow_mut().retain(|result| !result.made_from.iter().any(|view| view.touches(addresses.clone())));
    }

    /// For when a client's code runs, which may write anywhere.
    pub fn forget_all(&self) {
        self.was_emptied.set(true);
        self.forget(0..usize::MAX);
    }

    /// A value that later nodes find again, until the graph ends or a value of another type is asked for. No write drops
    /// it, so it must hold a copy of whatever it was made from.
    pub fn remembered<T: Any + Default>(&self) -> RefMut<'_, T> {
        RefMut::map(self.remembered.borrow_mut(), |slot| {
            slot.take_if(|value| !value.is::<T>());
            slot.get_or_insert_with(|| Box::new(T::default())).downcast_mut().expect("another type was removed")
        })
    }
}
