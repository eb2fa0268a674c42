//! What a Mac says about its processor and its memory, through `sysctl`.

/// Gives the bytes of the value that has a name.
type Values<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

#[cfg(target_vendor = "apple")]
pub mod this_machine {
    use std::ffi::CString;
    use std::sync::LazyLock;

    pub fn processor_name() -> Option<String> {
        super::text(&system_value, "machdep.cpu.brand_string")
    }

    pub fn performance_cores() -> Option<usize> {
        static CORES: LazyLock<Option<usize>> = LazyLock::new(|| super::performance_cores(&system_value));
        *CORES
    }

    pub fn available_memory() -> Option<usize> {
        super::available_memory(&system_value)
    }

    fn system_value(name: &str) -> Option<Vec<u8>> {
        let (name, mut value) = (CString::new(name).ok()?, [0u8; 256]);
        let mut len = value.len();
        // SAFETY: the call writes at most `len` bytes, and sets nothing.
        let code =
            unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0) };
        (code == 0).then(|| value[..len].to_vec())
    }
}

fn text(values: Values, name: &str) -> Option<String> {
    Some(String::from_utf8(values(name)?).ok()?.trim_end_matches('\0').to_owned())
}

/// A number has four or eight bytes, the lowest first.
fn number(values: Values, name: &str) -> Option<usize> {
    Some(values(name)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Cores come in levels, the fastest first. An M4 has "Performance" and "Efficiency", and an M5 Pro "Super" and
/// "Performance". Before macOS 13 the levels had no names, and the second was always of efficiency cores.
fn performance_cores(values: Values) -> Option<usize> {
    let cores = |level: usize| number(values, &format!("hw.perflevel{level}.logicalcpu"));
    let is_fast =
        |level: &usize| text(values, &format!("hw.perflevel{level}.name")).is_some_and(|name| name != "Efficiency");
    Some((cores(0)? + (1..).take_while(is_fast).filter_map(cores).sum::<usize>()).max(1))
}

/// Free pages, and those that the system can take without compressing or swapping: cached files and purgeable memory.
fn available_memory(values: Values) -> Option<usize> {
    let [free, cached, purgeable] =
        ["free", "pageable_external", "purgeable"].map(|kind| number(values, &format!("vm.page_{kind}_count")));
    Some((free? + cached? + purgeable.unwrap_or(0)) * number(values, "vm.pagesize")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From words such as `hw.ncpu=8`.
    fn machine(list: &str) -> impl Fn(&str) -> Option<Vec<u8>> {
        move |name| {
            let value = list.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
            Some(
                value.parse::<u32>().map_or_else(|_| format!("{value}\0").into(), |number| number.to_le_bytes().into()),
            )
        }
    }

    #[test]
    fn only_efficiency_cores_are_left_out() {
        let cores = |name: &str| {
            performance_cores(&machine(&format!("hw.perflevel0.logicalcpu=6 hw.perflevel1.logicalcpu=12 {name}")))
        };
        let names = ["hw.perflevel1.name=Performance", "hw.perflevel1.name=Efficiency", ""];
        assert_eq!(names.map(cores), [18, 6, 6].map(Some));
        assert_eq!(performance_cores(&machine("hw.ncpu=8")), None);
    }

    #[test]
    fn the_memory_of_other_programs_is_not_available() {
        let list = "vm.pagesize=16384 vm.page_free_count=1000 vm.page_pageable_external_count=70000 \
                    vm.page_purgeable_count=500 vm.page_pageable_internal_count=400000";
        assert_eq!(available_memory(&machine(list)), Some(71_500 * 16384));
        assert_eq!(available_memory(&machine("vm.pagesize=16384")), None);
    }
}
