//! The C names of enum variants.

/// The enums whose enumerators do not start with the enum's own name.
const PREFIXES: [(&str, &str); 4] = [
    ("ggml_backend_dev_type", "GGML_BACKEND_DEVICE_TYPE"),
    ("ggml_backend_meta_split_axis", "GGML_BACKEND_SPLIT_AXIS"),
    ("ggml_op_hint", "GGML_HINT"),
    ("ggml_sched_priority", "GGML_SCHED_PRIO"),
];

/// The name of `variant` in the C enum `tag`.
pub fn enumerator(tag: &str, variant: &str) -> String {
    let prefix =
        PREFIXES.iter().find(|(name, _)| *name == tag).map_or(tag.to_uppercase(), |(_, prefix)| prefix.to_string());
    // A Rust name cannot be a bare number.
    let variant = variant.strip_prefix("Axis").unwrap_or(variant);
    format!("{prefix}_{}", screaming(variant))
}

/// Starts a word at each capital that follows a small letter or begins a capitalized word, and at a count of
/// dimensions such as `2d`.
fn screaming(name: &str) -> String {
    let at = |index: usize| name.as_bytes().get(index).copied().unwrap_or(b'_');
    let mut text = String::new();
    for (index, letter) in name.bytes().enumerate() {
        let (before, after) = (at(index.wrapping_sub(1)), at(index + 1));
        let word = letter.is_ascii_uppercase() && (before.is_ascii_lowercase() || after.is_ascii_lowercase());
        let dimensions = letter.is_ascii_digit() && after == b'd' && !at(index + 2).is_ascii_lowercase();
        if before != b'_' && (word || dimensions) {
            text.push('_');
        }
        text.push(letter.to_ascii_uppercase().into());
    }
    text
}

#[test]
fn words_are_split_as_c_splits_them() {
    for (variant, expected) in [
        ("Conv2dDw", "CONV_2D_DW"),
        ("Im2col3d", "IM2COL_3D"),
        ("L2Norm", "L2_NORM"),
        ("Dsv4HcPre", "DSV4_HC_PRE"),
        ("MapCustom1", "MAP_CUSTOM1"),
        ("TopK", "TOP_K"),
        ("IQ2_XXS", "IQ2_XXS"),
        ("MostlyQ4_K", "MOSTLY_Q4_K"),
    ] {
        assert_eq!(screaming(variant), expected);
    }
}
