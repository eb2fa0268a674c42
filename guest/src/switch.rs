//! Environment variables that are on or off.

pub fn is_on(variable: &str) -> bool {
    let off = ["", "0", "false", "no", "off"];
    std::env::var_os(variable).is_some_and(|value| !off.iter().any(|off| value.eq_ignore_ascii_case(off)))
}
