//! The switches that look inside a graph, which are read from the environment once.

mod check;
mod nan;
mod profile;
mod replay;

use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

pub use self::check::{Peer, run_checked, set_peer};
pub use self::nan::refuse_nan;
pub use self::profile::Profile;
pub use self::replay::{Stopwatch, report as report_replay};

pub struct Switches {
    pub fuses: bool,
    pub checks: bool,
    pub stops_at_nan: bool,
    pub replays: bool,
    pub profile: Option<Profile>,
}

#[inline]
pub fn switches() -> &'static Switches {
    static SWITCHES: LazyLock<Switches> = LazyLock::new(|| {
        let stops_at_nan = variable_if_on("GGML_RS_STOP_AT_NAN").is_some();
        let checks = variable_if_on("GGML_RS_CHECK").inspect(|_| crate::sys::at_exit(check::report)).is_some();
        let replays = variable_if_on("GGML_RS_REPLAY").is_some();
        let profile = variable_if_on("GGML_RS_PROFILE").map(|trace| {
            extern "C" fn report() {
                switches().profile.iter().for_each(Profile::report);
            }
            crate::sys::at_exit(report);
            Profile::new(as_flag(&trace).is_none().then(|| trace.into()))
        });
        Switches {
            fuses: variable_if_on("GGML_CPU_DISABLE_FUSION").is_none() && !stops_at_nan,
            checks,
            stops_at_nan,
            replays,
            profile,
        }
    });
    &SWITCHES
}

/// The value of an environment variable, unless it means off.
pub fn variable_if_on(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| as_flag(value) != Some(false))
}

/// Whether a value means on or off. `None` for any other text, such as a file name.
fn as_flag(value: &OsStr) -> Option<bool> {
    match value.to_str()?.trim().to_ascii_lowercase().as_str() {
        "" | "false" | "no" | "n" | "off" => Some(false),
        "true" | "yes" | "y" | "on" => Some(true),
        other => other.parse::<i64>().ok().map(|number| number != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_for_on_and_off_are_no_file_names() {
        let flag = |value: &str| as_flag(OsStr::new(value));
        assert_eq!(["1", "2", "true", "ON", "Yes"].map(flag), [Some(true); 5]);
        assert_eq!(["", "0", "False", "off", "no"].map(flag), [Some(false); 5]);
        assert_eq!(["trace.json", "./true"].map(flag), [None; 2]);
    }
}
