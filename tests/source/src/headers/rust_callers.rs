//! What `ggml::capi` owes to Rust programs: `unsafe` wherever a pointer passes, and names for the types of C.

use std::fs;
use std::path::PathBuf;

use quote::ToTokens;
use syn::{FnArg, Item, ReturnType, Signature, Type, parse_quote};

use super::source::{File, Source, rust_files};

const NUMBERS: &str = "bool f32 f64 i8 i16 i32 i64 isize u8 u16 u32 u64 usize c_char c_int c_uint";

fn source_folder() -> PathBuf {
    crate::root().join("src")
}

/// Whether a value of this type is only numbers. One that is not understood counts as a pointer.
fn is_plain(source: &Source, file: &File, ty: &Type) -> bool {
    let path = match ty {
        Type::Array(array) => return is_plain(source, file, &array.elem),
        Type::Path(named) => &named.path,
        _ => return false,
    };
    match source.resolve(file, path).map(|marked| &marked.item) {
        Some(Item::Enum(_)) => true,
        Some(Item::Struct(item)) => item.fields.iter().all(|field| is_plain(source, file, &field.ty)),
        Some(Item::Type(alias)) => is_plain(source, file, &alias.ty),
        _ => path.segments[0].ident == "Raw" || NUMBERS.split(' ').any(|number| path.is_ident(number)),
    }
}

/// A `*const` result may stay safe, since only `unsafe` code can read through it.
fn needs_unsafe(source: &Source, file: &File, signature: &Signature) -> bool {
    let takes_pointer = |input: &FnArg| !matches!(input, FnArg::Typed(input) if is_plain(source, file, &input.ty));
    let returns_handle = match &signature.output {
        ReturnType::Default => false,
        ReturnType::Type(_, ty) => {
            !matches!(&**ty, Type::Ptr(pointer) if pointer.const_token.is_some()) && !is_plain(source, file, ty)
        }
    };
    returns_handle || signature.inputs.iter().any(takes_pointer)
}

#[test]
fn pointers_are_found_in_aliases_structs_and_results() {
    let source = Source::read(&source_folder());
    let needs_unsafe = |signature: Signature| needs_unsafe(&source, &source.files[0], &signature);
    assert!(!needs_unsafe(parse_quote!(fn f(a: RawType, b: Bf16, c: PoolParams) -> *const c_char)));
    assert!(needs_unsafe(parse_quote!(fn f(a: i32, b: *const f32))));
    assert!(needs_unsafe(parse_quote!(fn f(a: ConstTensorPtr))));
    assert!(needs_unsafe(parse_quote!(fn f(a: BackendPtr))));
    assert!(needs_unsafe(parse_quote!(fn f(a: LogCallback))));
    assert!(needs_unsafe(parse_quote!(fn f(a: InitParams))));
    assert!(needs_unsafe(parse_quote!(fn f(a: Option<&Gguf>))));
    assert!(needs_unsafe(parse_quote!(fn f() -> ContextPtr)));
    assert!(needs_unsafe(parse_quote!(fn f() -> *mut Gguf)));
}

#[test]
fn every_export_that_passes_a_pointer_is_unsafe() {
    let source = Source::read(&source_folder());
    let symbols = |text: &str| text.matches("no_mangle").count() + text.matches("export_name").count();
    let mut problems = Vec::new();
    for path in rust_files(&source_folder().join("capi")) {
        let text = fs::read_to_string(&path).unwrap();
        // A file of C++ symbols is in no header, so it has no imports to go by.
        let file = source.files.iter().find(|file| file.path == path).unwrap_or(&source.files[0]);
        let mut seen = 0;
        for item in syn::parse_file(&text).unwrap().items {
            let Item::Fn(function) = item else { continue };
            if function.attrs.iter().any(|attr| symbols(&attr.to_token_stream().to_string()) > 0) {
                seen += 1;
                if function.sig.unsafety.is_none() && needs_unsafe(&source, file, &function.sig) {
                    problems
                        .push(format!("{} takes a pointer or returns a handle: make it unsafe", function.sig.ident));
                }
            }
        }
        if seen != symbols(&text) {
            problems.push(format!("{} has an export in a macro or a block, where it is not checked", path.display()));
        }
    }
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

#[test]
fn capi_names_every_type_that_a_header_defines_or_passes() {
    let capi = source_folder().join("capi");
    let reexports = fs::read_to_string(capi.join("types.rs")).unwrap();
    let names: Vec<_> = reexports.split(|letter: char| !letter.is_alphanumeric()).collect();
    let source = Source::read(&source_folder());
    let core_types = source.files.iter().filter(|file| !file.path.starts_with(&capi)).flat_map(|file| &file.types);
    let missing: Vec<_> = core_types
        .filter(|marked| {
            let is_opaque = matches!(marked.item, Item::Struct(_)) && marked.header.is_none();
            (!is_opaque || marked.spelling.ends_with('*')) && !names.contains(&&*marked.name)
        })
        .map(|marked| &marked.name)
        .collect();
    assert!(missing.is_empty(), "src/capi/types.rs lacks {missing:?}");
}
