//! Explains, as a process exits, why it has not used us. Only glibc tells a library the status; elsewhere the watcher of
//! `ggml-rs run` sees the end by itself.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use crate::sys::{Library, watcher};
use crate::{attach, report};

unsafe extern "C" {
    safe fn on_exit(function: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn register() {
        on_exit(explain, 0);
    }
    register
};

extern "C" fn explain(status: c_int, _: usize) {
    // The calls within our whole library do not pass through the loader, so we may not have met it.
    let global = (!report::HAS_MET_HOST.load(Ordering::Relaxed)).then(Library::global).flatten();
    if let Some(whole) = global.filter(attach::is_ggml_rs) {
        report::stepped_aside(&attach::identify(&whole).0, attach::IS_GGML_RS);
    }
    watcher::tell_of_exit(status == 0);
}
