//! `gguf.h`

pub mod files;
pub mod keys;
pub mod tensors;

use std::ffi::c_char;

use super::args::string;
use crate::error::Result;
use crate::gguf::Key;

pub(super) fn present<T>(ctx: Option<T>) -> Result<T> {
    ctx.ok_or_else(|| error!("the GGUF context is NULL"))
}

/// # Safety
/// `key` is null or a string.
unsafe fn key_from(key: *const c_char) -> Result<Key> {
    // SAFETY: the caller's promise.
    Key::new(unsafe { string(key, "key")? }.to_bytes())
}

fn id_or_minus_one(id: Option<usize>) -> i64 {
    id.map_or(-1, |id| id as i64)
}
