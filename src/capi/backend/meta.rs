//! The meta device.

use std::ffi::{c_char, c_void};

use crate::backend::meta::{RawSplitAxis, SplitCallback, meta_device};
use crate::backend::{DevicePtr, Required};
use crate::capi::args::array;
use crate::error::Result;
use crate::failure::or_abort;

/// A device that spreads each tensor over `devs`, of which there are 1 to `GGML_BACKEND_META_MAX_DEVICES`.
/// `get_split_state` says how for each tensor that is allocated outside a compute buffer; the results of ops follow from
/// that. The same arguments give the same device, which is never freed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_meta_device(
    devs: *mut DevicePtr,
    n_devs: usize,
    get_split_state: SplitCallback,
    get_split_state_ud: *mut c_void,
) -> DevicePtr {
    // SAFETY: the array holds `n_devs` pointers, and the caller vouches for the callback.
    or_abort(|| unsafe {
        let members =
            array(devs, n_devs, "array of devices")?.iter().map(|device| device.get()).collect::<Result<_>>()?;
        meta_device(members, get_split_state, get_split_state_ud).map(Some)
    })
}

/// The name of a split axis, such as "1" or "MIRRORED".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_meta_split_axis_name(split_axis: RawSplitAxis) -> *const c_char {
    or_abort(|| Ok(split_axis.get()?.name())).as_ptr()
}
