//! The variadic exports. A shared library hides what `cc` compiled, so each is a jump to its body in `variadic.c`,
//! which leaves the arguments where they are. Their prototypes stand in the headers' preambles.

use std::ffi::{CStr, c_char};

use crate::failure;
use crate::sys::jump::jump;

unsafe extern "C-unwind" {
    fn ggml_rs_abort_body();
    fn ggml_rs_format_name_body();
    fn ggml_rs_log_body();
}

/// `void ggml_abort(const char * file, int line, const char * fmt, ...)`
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_abort() {
    jump!(ggml_rs_abort_body)
}

/// `struct ggml_tensor * ggml_format_name(struct ggml_tensor * tensor, const char * fmt, ...)`
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_format_name() {
    jump!(ggml_rs_format_name_body)
}

/// `void ggml_log_internal(enum ggml_log_level level, const char * format, ...)`
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_internal() {
    jump!(ggml_rs_log_body)
}

/// Where `ggml_abort` ends, once its message is formatted. Only `variadic.c` calls it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_rs_fatal(message: *const c_char) -> ! {
    // SAFETY: the caller passes its own buffer.
    failure::fatal(unsafe { CStr::from_ptr(message) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;
    use crate::tensor::{Context, TensorPtr};

    #[test]
    fn arguments_survive_the_jump() {
        let ctx = Context::growing(true).unwrap();
        let tensor = ctx.new_tensor(Type::F32, [1; 4]).unwrap();
        tensor.set_name(b"old");
        type Prototype = unsafe extern "C-unwind" fn(TensorPtr, *const c_char, ...) -> TensorPtr;
        // SAFETY: that is the export's real prototype, and the arguments match the format.
        let result = unsafe {
            let format_name = std::mem::transmute::<unsafe extern "C-unwind" fn(), Prototype>(ggml_format_name);
            format_name(tensor.into(), c"%d-%s-%.1f".as_ptr(), 7, tensor.name_ptr(), 2.5)
        };
        assert_eq!((result, tensor.name().as_bytes()), (tensor.into(), &b"7-old-2.5"[..]));
    }
}
