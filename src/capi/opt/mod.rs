//! `ggml-opt.h`

pub mod context;
pub mod dataset;
pub mod loops;
pub mod result;

use std::ptr::NonNull;

use crate::error::Result;
use crate::failure::Fallback;

/// Null, or a live object that C owns.
///
/// cbindgen:ignore
#[repr(transparent)]
pub struct Boxed<T>(Option<NonNull<T>>);

impl<T> Boxed<T> {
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

impl<T> Fallback for Boxed<T> {
    fn fallback() -> Self {
        Self(None)
    }
}
