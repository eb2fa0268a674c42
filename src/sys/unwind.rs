//! Cleaning up when a client or a plugin leaves by an exception or by `longjmp`.
//!
//! Under MinGW, destructors run only for exceptions that GCC or Rust threw: not for those of code that MSVC built, nor
//! for `longjmp`. Windows itself tells each frame that it unwinds, so a frame with a handler of our own sees them all.
//! Elsewhere every exception runs destructors, and on Unix `longjmp` tells nobody.

/// Runs `body`, and drops `guard` in as many of the ways that it can end as the system reveals.
#[cfg(not(all(windows, target_env = "gnu", target_arch = "x86_64")))]
#[inline(always)]
pub fn guarded_by<G, R>(mut guard: G, body: impl FnOnce(&mut G) -> R) -> R {
    body(&mut guard)
}

#[cfg(all(windows, target_env = "gnu", target_arch = "x86_64"))]
pub use mingw::guarded_by;

#[cfg(all(windows, target_env = "gnu", target_arch = "x86_64"))]
mod mingw {
    use std::ffi::{c_int, c_void};

    pub fn guarded_by<G, R>(guard: G, body: impl FnOnce(&mut G) -> R) -> R {
        let (mut guard, mut body, mut result) = (Some(guard), Some(body), None);
        let slot = &raw mut guard;
        // SAFETY: nothing else uses the guard until `body` has returned or its frames are unwound.
        let mut run = || result = body.take().zip(unsafe { (*slot).as_mut() }).map(|(body, guard)| body(guard));
        // SAFETY: `body` will not go on. The slot is left empty, so the guard is dropped only once.
        let clean_up = || drop(unsafe { (*slot).take() });
        call_with_handler(&mut (&mut run as _), &(&clean_up as _));
        result.expect("the body has returned")
    }

    extern "C-unwind" fn call(body: &mut &mut dyn FnMut()) {
        body()
    }

    /// Windows calls this as it unwinds [`call_with_handler`], with that function's stack pointer.
    unsafe extern "C" fn handler(_exception: *mut c_void, frame: *const &&dyn Fn()) -> c_int {
        const CONTINUE_SEARCH: c_int = 1;
        // SAFETY: the function keeps `clean_up` at this place, and the frames that own it are unwound after it.
        unsafe { (*frame.byte_add(32))() };
        CONTINUE_SEARCH
    }

    #[unsafe(naked)]
    extern "C-unwind" fn call_with_handler(body: &mut &mut dyn FnMut(), clean_up: &&dyn Fn()) {
        std::arch::naked_asm!(
            ".seh_proc {itself}",
            ".seh_handler {handler}, @unwind",
            // The 32 bytes that every callee is owed, and `clean_up`.
            "sub rsp, 40",
            ".seh_stackalloc 40",
            ".seh_endprologue",
            "mov [rsp + 32], rdx",
            "call {call}",
            // Windows calls no handler for a return address in the epilogue.
            "nop",
            "add rsp, 40",
            "ret",
            ".seh_endproc",
            itself = sym call_with_handler,
            handler = sym handler,
            call = sym call,
        )
    }
}
