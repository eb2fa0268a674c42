//! What one node leaves for later nodes of its graph.

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::ops::Range;

use super::matmul::Packed;

#[derive(Default)]
pub struct Caches {
    /// The inputs of the last matrix product, until something may have changed them.
    packed: RefCell<Option<Packed>>,
    remembered: RefCell<Option<Box<dyn Any>>>,
}

impl Caches {
    pub(super) fn take_packed(&self) -> Option<Packed> {
        self.packed.take()
    }

    pub(super) fn keep_packed(&self, packed: Packed) {
        self.packed.replace(Some(packed));
    }

    /// Drops what was made from these addresses. [`Node`](super::Node) calls it for all that a kernel can write.
    #[inline]
    pub fn forget(&self, addresses: Range<usize>) {
        self.packed.borrow_mut().take_if(|packed| packed.inputs.touches(addresses));
    }

    /// For when a client's code runs, which may write anywhere.
    pub fn forget_all(&self) {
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
