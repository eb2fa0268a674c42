//! The CPU backend.

use std::ffi::{c_int, c_void};

use crate::backend::{BackendPtr, RegistrationPtr, Required};
use crate::cpu::{self, AbortCallback, CpuBackend};
use crate::failure::or_abort;
use crate::kernel::team::PoolPtr;
use crate::simd::Level;

/// Detects the processor now, rather than at the first computation. Calling it is optional.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cpu_init() {
    Level::active();
}

/// A new CPU backend, with 4 threads. Free it with `ggml_backend_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_init() -> BackendPtr {
    Some(CpuBackend::create().backend())
}

/// Whether `backend`, which may be NULL, is a CPU backend.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_is_cpu(backend: BackendPtr) -> bool {
    backend.is_some_and(|backend| CpuBackend::of(backend).is_ok())
}

/// Sets how many threads compute a graph. 0 or less means the pool's count, or 4 without a pool.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_set_n_threads(backend_cpu: BackendPtr, n_threads: c_int) {
    or_abort(|| CpuBackend::of(backend_cpu.get()?).map(|cpu| cpu.set_threads(n_threads)))
}

/// Computes on the threads of `threadpool`, or on the library's own if it is NULL. The previous pool is paused.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_set_threadpool(backend_cpu: BackendPtr, threadpool: PoolPtr) {
    or_abort(|| CpuBackend::of(backend_cpu.get()?).map(|cpu| cpu.set_pool(threadpool)))
}

/// Sets a function that is polled between nodes. When it returns true, computing ends with GGML_STATUS_ABORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_set_abort_callback(
    backend_cpu: BackendPtr,
    abort_callback: AbortCallback,
    abort_callback_data: *mut c_void,
) {
    or_abort(|| {
        let cpu = CpuBackend::of(backend_cpu.get()?)?;
        // SAFETY: the caller's callback accepts its data.
        unsafe { cpu.set_abort_callback(abort_callback, abort_callback_data) };
        Ok(())
    })
}

/// Selects the plain reference kernels, without fusion, to check the fast ones against.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_set_use_ref(backend_cpu: BackendPtr, use_ref: bool) {
    or_abort(|| CpuBackend::of(backend_cpu.get()?).map(|cpu| cpu.set_reference(use_ref)))
}

/// The registration of the CPU device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_reg() -> RegistrationPtr {
    Some(cpu::registration())
}
