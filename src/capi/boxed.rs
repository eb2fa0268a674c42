//! The handle of a Rust object that C owns. The module is private, so that other crates cannot name `T` through it.

use std::ptr::NonNull;

use crate::error::Result;
use crate::failure::Fallback;

/// Null, or a live object that C owns.
///
/// cbindgen:ignore
#[repr(transparent)]
pub struct Boxed<T>(Option<NonNull<T>>);

impl<T> Boxed<T> {
    pub const NULL: Self = Self(None);

    pub(crate) fn new(object: T) -> Self {
        Self(Some(Box::leak(Box::new(object)).into()))
    }

    pub(crate) fn optional(&self) -> Option<&T> {
        // SAFETY: the type's invariant.
        self.0.map(|object| unsafe { object.as_ref() })
    }

    pub(crate) fn named(&self, noun: &str) -> Result<&T> {
        self.optional().ok_or_else(|| error!("the {noun} is NULL"))
    }

    /// # Safety
    /// The object is not used again.
    pub(crate) unsafe fn free(self) {
        // SAFETY: it came from `new`.
        drop(self.0.map(|object| unsafe { Box::from_raw(object.as_ptr()) }));
    }
}

impl<T> Clone for Boxed<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Boxed<T> {}

impl<T> PartialEq for Boxed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Boxed<T> {}

impl<T> Fallback for Boxed<T> {
    fn fallback() -> Self {
        Self::NULL
    }
}
