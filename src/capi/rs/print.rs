//! Showing a tensor's values.

use std::ffi::c_char;

use crate::extras::print;
use crate::failure::or_abort;
use crate::log::c_text;
use crate::tensor::ConstTensorPtr;

/// Writes a tensor's values as NumPy's `print` would, for any type, view and device. The slowest axis is outermost.
/// Above 1000 elements only the ends of each axis are shown, unless `full` is set.
///
/// As with `snprintf`, at most `size` bytes are written, terminator included, and the whole text's length is returned.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_format_tensor(
    tensor: ConstTensorPtr,
    full: bool,
    text: *mut c_char,
    size: usize,
) -> usize {
    or_abort(|| {
        ensure!(size == 0 || !text.is_null(), "the room for {size} bytes of text is NULL");
        let values = tensor.get().and_then(|tensor| print::text(tensor, full));
        if size > 0 {
            let shown = values.as_deref().map_or(&[][..], |values| &values[..values.len().min(size - 1)]);
            // SAFETY: the caller has room for `size` bytes.
            unsafe {
                text.copy_from(shown.as_ptr().cast(), shown.len());
                text.add(shown.len()).write(0);
            }
        }
        Ok(values?.len())
    })
}

/// Prints a tensor's name, type and shape to standard output, then its values as `ggml_rs_format_tensor` abridges them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_print_tensor(tensor: ConstTensorPtr) {
    or_abort(|| {
        let tensor = tensor.get()?;
        let text = c_text(format!("{tensor}\n{}", String::from_utf8_lossy(&print::text(tensor, false)?)));
        // SAFETY: the text is a string. C's own stream keeps it in order with what the client prints.
        unsafe { libc::puts(text.as_ptr()) };
        Ok(())
    })
}
