//! The switches that look inside a graph, which are read from the environment once.

mod nan;
mod profile;

use std::sync::LazyLock;

pub use self::nan::refuse_nan;
pub use self::profile::Profile;

pub struct Switches {
    pub fuses: bool,
    pub stops_at_nan: bool,
    pub profile: Option<Profile>,
}

#[inline]
pub fn switches() -> &'static Switches {
    static SWITCHES: LazyLock<Switches> = LazyLock::new(|| {
        let value = |name| std::env::var_os(name).filter(|value| !value.is_empty() && value != "0");
        let stops_at_nan = value("GGML_RS_STOP_AT_NAN").is_some();
        let profile = value("GGML_RS_PROFILE").map(|trace| {
            extern "C" fn report() {
                switches().profile.iter().for_each(Profile::report);
            }
            crate::sys::at_exit(report);
            Profile::new((trace != "1").then(|| trace.into()))
        });
        Switches { fuses: value("GGML_CPU_DISABLE_FUSION").is_none() && !stops_at_nan, stops_at_nan, profile }
    });
    &SWITCHES
}
