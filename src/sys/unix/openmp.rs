//! Sees past the binding of an OpenMP runtime that another library has loaded.
//!
//! Under `OMP_PROC_BIND` the runtime keeps the main thread on one *place*, often a single CPU, and every new thread
//! inherits that. Its places together are the CPUs that the process was started with.

use std::ffi::c_int;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::sys::cpu_set::CpuSet;
use crate::sys::threads::Thread;

/// What makes GNU's, LLVM's or Intel's runtime bind threads.
const VARIABLES: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// If the calling thread's CPUs are one place of a loaded runtime, the CPUs of all its places.
pub fn cpus_before_binding(own: CpuSet) -> Option<CpuSet> {
    VARIABLES.iter().find_map(std::env::var_os)?;
    // Python packages load private copies under other names, such as libgomp-a34b3233.so.1.
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths: Vec<_> = maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    paths.retain(|path| ["/libgomp", "/libomp", "/libiomp"].iter().any(|name| path.contains(name)));
    paths.dedup();
    // SAFETY: only a library that is loaded already is opened, so no initialiser runs.
    let open = |path| unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    let runtimes = paths.into_iter().filter_map(open).chain([Library::this()]);
    let places = runtimes.filter_map(|runtime| places(&runtime)).find(|places| places.contains(&own));
    // LLVM's runtime binds a thread when it first calls in.
    Thread::current().keep_on(own);
    Some(places?.into_iter().flat_map(CpuSet::iter).collect())
}

fn places(runtime: &Library) -> Option<Vec<CpuSet>> {
    // SAFETY: these are OpenMP 4.5's functions, and the list has room for the place's CPUs.
    unsafe {
        let count = runtime.get::<unsafe extern "C" fn() -> c_int>(b"omp_get_num_places").ok()?;
        let size = runtime.get::<unsafe extern "C" fn(c_int) -> c_int>(b"omp_get_place_num_procs").ok()?;
        let list = runtime.get::<unsafe extern "C" fn(c_int, *mut c_int)>(b"omp_get_place_proc_ids").ok()?;
        let cpus_of = |place| {
            let mut cpus = vec![0; size(place).max(0) as usize];
            list(place, cpus.as_mut_ptr());
            cpus.into_iter().map(|cpu| cpu as usize).collect()
        };
        Some((0..count()).map(cpus_of).collect())
    }
}
