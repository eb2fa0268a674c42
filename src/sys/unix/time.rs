//! Clocks, in microseconds.

/// Time since an arbitrary moment; it never runs backwards.
pub fn monotonic_micros() -> i64 {
    micros(libc::CLOCK_MONOTONIC)
}

/// Processor time that all threads of this process have used.
pub fn processor_micros() -> i64 {
    micros(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn micros(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and both clocks always exist.
    unsafe { libc::clock_gettime(clock, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_micros() as i64
}
