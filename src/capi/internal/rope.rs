//! What plugins need to compute a rope.

use std::ffi::c_int;

use crate::failure::or_abort;
use crate::ops::rope;
use crate::tensor::ConstTensorPtr;

/// Writes to the two floats of `dims` the first and last pair that YaRN blends over.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_yarn_corr_dims(
    n_dims: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    beta_fast: f32,
    beta_slow: f32,
    truncate: bool,
    dims: *mut f32,
) {
    or_abort(|| {
        // SAFETY: the caller passes room for two floats.
        let dims = unsafe { dims.cast::<[f32; 2]>().as_mut() }.ok_or_else(|| error!("dims is NULL"))?;
        *dims = rope::yarn_correction_range(n_dims, n_ctx_orig, freq_base, beta_fast, beta_slow, truncate);
        Ok(())
    })
}

/// What `ggml_rope_set_truncate` chose for the rope node `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_get_truncate(a: ConstTensorPtr) -> bool {
    or_abort(|| rope::truncates(a.get()?))
}
