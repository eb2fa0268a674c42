//! Holds the layering of `src/lib.rs`: a module uses only those that are listed before it.

use std::fs;
use std::path::Path;

use crate::headers::source::rust_files;

/// The top-level modules that `code` names through `crate::`, leaving out comments and its unit tests.
fn modules_used(code: &str) -> Vec<String> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_name = |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            used.push(first_name(path));
            continue;
        };
        used.push(first_name(group));
        let mut depth = 0;
        for (index, letter) in group.char_indices() {
            match letter {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => used.push(first_name(&group[index + 1..])),
                _ => {}
            }
        }
    }
    used
}

#[test]
fn imports_are_found_in_groups_but_not_in_comments_or_tests() {
    let code = "use crate::{ops::{a, b}, cpu};\n/// [`crate::capi`]\nfn f() { crate::sys::g() }\n#[cfg(test)]\nmod tests { use crate::opt; }";
    assert_eq!(modules_used(code), ["ops", "cpu", "sys"]);
}

#[test]
fn no_module_uses_a_later_one() {
    let source = crate::root().join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let layers: Vec<_> = root.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    let rank = |module: &str| layers.iter().position(|layer| *layer == module);

    let mut upward = Vec::new();
    for path in rust_files(&source) {
        let relative = path.strip_prefix(&source).unwrap().with_extension("");
        if relative == Path::new("lib") || relative.iter().any(|part| part == "tests") {
            continue;
        }
        let module = relative.iter().next().unwrap().to_str().unwrap();
        let own = rank(module).unwrap_or_else(|| panic!("src/lib.rs does not list {module}"));
        let used = modules_used(&fs::read_to_string(&path).unwrap());
        let later = used.iter().filter(|used| rank(used) > Some(own));
        upward.extend(later.map(|used| format!("src/{}.rs uses crate::{used}", relative.display())));
    }
    assert!(upward.is_empty(), "\n{}", upward.join("\n"));
}
