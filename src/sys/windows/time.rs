//! Clocks, in microseconds.

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes};

/// Time since an arbitrary moment; it never runs backwards.
pub fn monotonic_micros() -> i64 {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: each call only fills in its number.
    unsafe { (QueryPerformanceCounter(&mut ticks), QueryPerformanceFrequency(&mut per_second)) };
    (i128::from(ticks) * 1_000_000 / i128::from(per_second)) as i64
}

/// Processor time that all threads of this process have used.
pub fn processor_micros() -> i64 {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the call only fills in the times.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut start, &mut end, &mut kernel, &mut user) };
    let tenths = |time: FILETIME| i64::from(time.dwHighDateTime) << 32 | i64::from(time.dwLowDateTime);
    (tenths(kernel) + tenths(user)) / 10
}
