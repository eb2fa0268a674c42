//! What all the handles share.

use std::ffi::{CStr, c_char};
use std::fmt::Display;

use crate::error::{Error, Result};
use crate::failure::{RawStatus, Status};

pub trait Handle: Copy {
    /// What a message calls the object.
    const NOUN: &str;
}

/// Checks a pointer from C, which arrives as an optional handle.
pub trait Required<H> {
    fn get(self) -> Result<H>;
}

impl<H: Handle> Required<H> for Option<H> {
    #[inline]
    fn get(self) -> Result<H> {
        self.ok_or_else(|| error!("the {} is NULL", H::NOUN))
    }
}

/// Defines `$name`, a pointer to a live `$object`.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($object:ty), $noun:literal) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(std::ptr::NonNull<$object>);

        // SAFETY: as in C, whoever shares the object between threads keeps writers apart.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        impl $crate::backend::Handle for $name {
            const NOUN: &str = $noun;
        }

        impl $name {
            /// Moves `object` to the heap, where it stays unless it is freed.
            ///
            /// # Safety
            /// The object's functions keep the contracts of their slots, given its context.
            pub unsafe fn new(object: $object) -> Self {
                Self(Box::leak(Box::new(object)).into())
            }

            /// Releases the struct alone.
            ///
            /// # Safety
            /// The handle came from [`Self::new`] and is not used again.
            pub unsafe fn deallocate(self) {
                // SAFETY: the caller's promise.
                drop(unsafe { Box::from_raw(self.as_ptr()) });
            }

            pub fn as_ptr(self) -> *mut $object {
                self.0.as_ptr()
            }

            /// The implementation's own data.
            pub fn context(self) -> *mut std::ffi::c_void {
                field!(self.context)
            }
        }
    };
}

/// Reads a field of a handle's object, or assigns to it.
macro_rules! field {
    ($handle:ident.$($place:tt)+) => {
        // SAFETY: a handle points to a live object, and no reference to it outlasts this access.
        unsafe { (*$handle.as_ptr()).$($place)+ }
    };
}

/// Calls a slot with the handle and the arguments. Gives `None` if the slot is null.
macro_rules! optional {
    ($handle:ident.$slot:ident($($argument:expr),*)) => {
        match field!($handle.iface.$slot) {
            // SAFETY: the object is live, and the calling method has checked what the slot requires.
            Some(function) => Some(unsafe { function($handle $(, $argument)*) }),
            None => None,
        }
    };
}

/// Calls a slot that has no fallback. Gives an error if it is null.
macro_rules! required {
    ($handle:ident.$slot:ident($($argument:expr),*)) => {
        optional!($handle.$slot($($argument),*)).ok_or_else(|| $crate::backend::handle::missing($handle, stringify!($slot)))
    };
}

/// Gives a handle the `name` that its `get_name` slot reports, and displays it so.
macro_rules! named {
    ($name:ident) => {
        impl $name {
            /// The text lives as long as the object.
            pub fn name(self) -> &'static std::ffi::CStr {
                $crate::backend::handle::text(optional!(self.get_name()))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.name().to_string_lossy())
            }
        }
    };
}

#[cold]
pub(super) fn missing<H: Handle + Display>(handle: H, slot: &str) -> Error {
    error!(Unsupported: "the {} {handle} does not implement {slot}", H::NOUN)
}

/// The string that a slot returned.
pub(super) fn text(returned: Option<*const c_char>) -> &'static CStr {
    // SAFETY: a slot returns a terminated string that lives as long as its object.
    returned.filter(|text| !text.is_null()).map_or(c"", |text| unsafe { CStr::from_ptr(text) })
}

/// The status that a slot returned. An unknown number is a failure.
pub(super) fn status(returned: RawStatus) -> Status {
    returned.get().unwrap_or(Status::Failed)
}
