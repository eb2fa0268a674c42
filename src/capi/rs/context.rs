//! A context that needs no size.

use crate::failure::or_abort;
use crate::tensor::{Context, ContextPtr};

/// Makes a context that takes more memory whenever it is full. Its tensors and graphs never move. With `no_alloc`,
/// tensors are made without data. `ggml_free` frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_init_growing(no_alloc: bool) -> ContextPtr {
    or_abort(|| Context::growing(no_alloc).map(ContextPtr::new))
}
