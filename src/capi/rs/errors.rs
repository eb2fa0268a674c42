//! The recoverable mode.

use std::ffi::c_char;

use crate::error::ErrorKind;
use crate::failure::{self, Fallback};
use crate::tensor::{ConstTensorPtr, TensorPtr};

/// Chooses what a mistake does on the calling thread, and returns the previous choice. By default it aborts the process.
///
/// In recoverable mode it is recorded for `ggml_rs_last_error`, and the call returns a harmless value: the failed tensor
/// (see `ggml_rs_is_failed`), a failed status, NULL, 0 or false. Later calls pass the failed tensor on, and a graph that
/// was to hold it does not compute, so one check after computing is enough. `ggml_abort` and `GGML_ASSERT` still abort.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_set_recoverable(recoverable: bool) -> bool {
    failure::set_recoverable(recoverable)
}

/// The kind of the calling thread's first error since `ggml_rs_clear_error`; later ones are mostly its consequences.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_last_error() -> ErrorKind {
    failure::recorded().0
}

/// The message of that error, or an empty string. It lives until the error is cleared or the thread ends.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_last_error_message() -> *const c_char {
    failure::recorded().1
}

/// Forgets the calling thread's error, so that the next one is recorded.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_clear_error() {
    failure::clear_recorded()
}

/// Whether this is what a failed call returns in place of a tensor: an F32 scalar that can be read but not used.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_is_failed(tensor: ConstTensorPtr) -> bool {
    tensor == TensorPtr::fallback()
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::capi::cpu::elements::*;
    use crate::capi::ggml::context::*;
    use crate::capi::ggml::graph::*;
    use crate::capi::ggml::tensor::*;
    use crate::capi::rs::context::ggml_rs_init_growing;
    use crate::dtype::Type;

    #[test]
    fn a_failure_is_passed_on_and_the_next_good_call_works() {
        assert!(!ggml_rs_set_recoverable(true));
        // SAFETY: the context is freed last, and the message is read before it is cleared.
        unsafe {
            let ctx = ggml_rs_init_growing(false);
            let bad = ggml_new_tensor_2d(ctx, Type::F32.into(), 5, -37);
            assert!(ggml_rs_is_failed(bad) && ggml_rs_is_failed(ggml_dup_tensor(ctx, bad)));
            ggml_set_output(bad);
            ggml_set_f32(bad, 3.0);
            assert_eq!((ggml_nelements(bad), ggml_get_f32_1d(bad, 0), bad.readable().unwrap().flags()), (1, 0.0, 0));

            let graph = ggml_new_graph(ctx);
            ggml_build_forward_expand(graph, bad);
            assert!(graph.get().unwrap().checked().is_err());
            let message = CStr::from_ptr(ggml_rs_last_error_message());
            assert_eq!(message, c"ggml_new_tensor_2d: the shape [5, -37] has a negative length");

            ggml_rs_clear_error();
            ggml_graph_clear(graph);
            let good = ggml_new_f32(ctx, 2.5);
            ggml_build_forward_expand(graph, good);
            assert!(graph.get().unwrap().checked().is_ok());
            assert_eq!((ggml_get_f32_1d(good, 0), ggml_rs_last_error()), (2.5, ErrorKind::None));
            assert_eq!((ggml_get_f32_1d(good, 1), ggml_rs_last_error()), (0.0, ErrorKind::OutOfRange));
            ggml_free(ctx);
        }
    }
}
