//! Carries a C++ exception from one thread to another, without linking a C++ library.
//!
//! Rust cannot catch a foreign exception, so this uses the unwinder's own interface, from the Itanium C++ ABI.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::ptr::NonNull;

use crate::failure::fatal;

/// The start of `_Unwind_Exception`.
#[repr(C)]
struct Header {
    class: u64,
    /// A function of the runtime that threw.
    cleanup: *const c_void,
}

/// The start of `__cxa_eh_globals`, which each thread has.
#[repr(C)]
struct ThreadState {
    caught: *mut c_void,
    uncaught: c_uint,
}

unsafe extern "C-unwind" {
    fn _Unwind_RaiseException(exception: *mut Header) -> c_int;
    fn _Unwind_DeleteException(exception: *mut Header);
}

/// An exception that was stopped on its way. Dropping it destroys it.
pub struct Exception(NonNull<Header>);

// SAFETY: the object is on the heap and has one owner, as that of a `std::exception_ptr` may.
unsafe impl Send for Exception {}
// SAFETY: a shared reference gives no access to it.
unsafe impl Sync for Exception {}

/// Runs `body`, and returns what it throws. A panic passes through.
pub fn catch(mut body: &dyn Fn()) -> Option<Exception> {
    extern "C-unwind" fn run(body: &mut &dyn Fn()) -> *mut Header {
        body();
        std::ptr::null_mut()
    }
    let exception = Exception(NonNull::new(frame::call_catching(&mut body, run))?);
    exception.count_as_uncaught(-1);
    Some(exception)
}

impl Exception {
    /// Throws it on this thread.
    pub fn rethrow(self) -> ! {
        let exception = ManuallyDrop::new(self);
        exception.count_as_uncaught(1);
        // SAFETY: the exception is ours to throw. The call returns only if there is no handler, and C++ then catches
        // the exception itself and terminates, which prints its text.
        unsafe {
            _Unwind_RaiseException(exception.0.as_ptr());
            if let [Some(catch), Some(terminate)] =
                [c"__cxa_begin_catch", c"_ZSt9terminatev"].map(|name| exception.runtime_function(name))
            {
                transmute::<NonNull<c_void>, unsafe extern "C" fn(*mut Header) -> *mut c_void>(catch)(
                    exception.0.as_ptr(),
                );
                transmute::<NonNull<c_void>, unsafe extern "C" fn()>(terminate)();
            }
        }
        fatal(c"a custom op threw an exception that nothing catches")
    }

    /// Keeps `std::uncaught_exceptions` of this thread right.
    fn count_as_uncaught(&self, change: i32) {
        if let Some(function) = self.runtime_function(c"__cxa_get_globals") {
            // SAFETY: the ABI fixes the function's type, and it returns this thread's own state.
            unsafe {
                let state = transmute::<NonNull<c_void>, unsafe extern "C" fn() -> *mut ThreadState>(function)();
                (*state).uncaught = (*state).uncaught.wrapping_add_signed(change);
            }
        }
    }

    /// A function of the C++ runtime that threw, if that is a shared library. A host may have loaded it privately.
    fn runtime_function(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the header is live, and zeros are a valid `Dl_info`. Nothing is loaded, and the library stays loaded
        // as long as its exception lives.
        unsafe {
            let (Header { class, cleanup }, mut info) = (self.0.read(), std::mem::zeroed::<libc::Dl_info>());
            if class.to_be_bytes()[4..7] != *b"C++" || libc::dladdr(cleanup, &mut info) == 0 {
                return None;
            }
            let library = NonNull::new(libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD))?.as_ptr();
            let function = libc::dlsym(library, name.as_ptr());
            libc::dlclose(library);
            NonNull::new(function)
        }
    }
}

impl Drop for Exception {
    fn drop(&mut self) {
        // SAFETY: the exception is ours, and is not in flight.
        unsafe { _Unwind_DeleteException(self.0.as_ptr()) }
    }
}

type Body = extern "C-unwind" fn(&mut &dyn Fn()) -> *mut Header;

mod frame {
    use std::ffi::{c_int, c_void};

    use super::{Body, Header};

    // Actions and answers of a personality routine, as in <unwind.h>.
    const SEARCH_PHASE: c_int = 1;
    const HANDLER_FRAME: c_int = 4;
    const HANDLER_FOUND: c_int = 6;
    const INSTALL_CONTEXT: c_int = 7;
    const CONTINUE_UNWIND: c_int = 8;

    unsafe extern "C" {
        fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: usize);
    }

    /// The unwinder asks this what to do at [`call_catching`]. It makes the call there return the exception.
    extern "C" fn personality(_: c_int, actions: c_int, _: u64, exception: *mut Header, context: *mut c_void) -> c_int {
        if actions & HANDLER_FRAME != 0 {
            // SAFETY: the context is the unwinder's. Register 0 holds a function's result on both architectures.
            unsafe { _Unwind_SetGR(context, 0, exception.expose_provenance()) };
            return INSTALL_CONTEXT;
        }
        if actions & SEARCH_PHASE != 0 && !std::thread::panicking() { HANDLER_FOUND } else { CONTINUE_UNWIND }
    }

    macro_rules! with_personality {
        ($($instruction:literal),+) => {
            std::arch::naked_asm!(
                ".pushsection .data.rel.ro.ggml_rs_personality,\"aw\"",
                ".balign 8",
                ".Lggml_rs_personality: .quad {}",
                ".popsection",
                ".cfi_startproc",
                // The encoding is indirect and relative, which needs no relocation in the unwind tables.
                ".cfi_personality 0x9b, .Lggml_rs_personality",
                $($instruction,)+
                ".cfi_endproc",
                sym personality,
            )
        };
    }

    /// Returns `body(data)`, or the exception that it throws.
    #[unsafe(naked)]
    pub extern "C-unwind" fn call_catching(data: &mut &dyn Fn(), body: Body) -> *mut Header {
        #[cfg(target_arch = "x86_64")]
        with_personality!("push rax", ".cfi_def_cfa_offset 16", "call rsi", "pop rcx", ".cfi_def_cfa_offset 8", "ret");
        #[cfg(target_arch = "aarch64")]
        with_personality!(
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "mov x29, sp",
            "blr x1",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret"
        );
    }
}
