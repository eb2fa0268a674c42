//! Restates one header's share of the crate under its C names, as a single Rust file for cbindgen.

use std::collections::HashMap;
use std::path::PathBuf;

use quote::{ToTokens, format_ident};
use syn::fold::{self, Fold};
use syn::{Attribute, Expr, Item, Type, parse_quote};

use super::enumerators::enumerator;
use super::sections::TITLE_MARK;
use super::source::{CType, File, Source, doc_lines};

/// The types that cbindgen knows by itself.
const BUILT_IN: &str =
    "bool f32 f64 i8 i16 i32 i64 isize u8 u16 u32 u64 usize c_char c_int c_uint c_void FILE Option NonNull";

#[derive(Default)]
pub struct Unit {
    pub code: String,
    /// The types that the header defines, whether or not a function uses them.
    pub defined: Vec<String>,
    /// What to print for the names that stand for structs and enums defined elsewhere.
    pub spellings: HashMap<String, String>,
    /// Those of the sections.
    pub titles: Vec<String>,
}

/// The types marked as defined in `header`, and the exports of the files in `sections`.
pub fn unit(source: &Source, header: &str, sections: &[PathBuf], problems: &mut Vec<String>) -> Unit {
    let belongs = |marked: &&CType| marked.header.as_deref() == Some(header);
    let defined =
        source.files.iter().flat_map(|file| &file.types).filter(belongs).map(|marked| bare_name(marked).into());
    let mut unit = Unit { defined: defined.collect(), ..Unit::default() };
    for file in &source.files {
        for marked in file.types.iter().filter(belongs).filter(|marked| is_tagless(marked)) {
            let (alias, name) = (format_ident!("typedef_{}", marked.spelling), format_ident!("{}", marked.spelling));
            unit.code += &format!("pub type {alias} = {name};\n");
            unit.defined.push(alias.to_string());
            unit.spellings.insert(alias.to_string(), name.to_string());
        }
        for marked in file.types.iter().filter(belongs) {
            Speller { source, file, unit: &mut unit, problems }.add(definition(marked));
        }
    }
    for path in sections {
        let file = source.files.iter().find(|file| file.path == *path);
        let file = file.unwrap_or_else(|| panic!("{} has no exports", path.display()));
        unit.titles.push(file.title.clone());
        for (index, export) in file.exports.iter().enumerate() {
            let (signature, docs) = (&export.sig, public_docs(&export.attrs));
            if docs.is_empty() {
                problems.push(format!("{} has no doc comment", signature.ident));
            }
            let title = (index == 0).then(|| format!("{TITLE_MARK}{}", file.title)).into_iter();
            let function = parse_quote!(#(#[doc = #title])* #(#docs)* #[no_mangle] pub #signature {});
            Speller { source, file, unit: &mut unit, problems }.add(function);
        }
    }
    unit
}

fn bare_name(marked: &CType) -> &str {
    marked.spelling.rsplit(' ').next().unwrap()
}

/// Whether it is a struct that C code names without the keyword.
fn is_tagless(marked: &CType) -> bool {
    matches!(marked.item, Item::Struct(_)) && !marked.spelling.starts_with("struct ")
}

/// The doc comment without the lines that are meant for the generator.
fn public_docs(attrs: &[Attribute]) -> Vec<Attribute> {
    let mut lines: Vec<_> =
        doc_lines(attrs).filter(|line| !line.starts_with(" C: ") && !line.starts_with(" cbindgen:")).collect();
    while lines.pop_if(|line| line.is_empty()).is_some() {}
    lines.iter().map(|line| parse_quote!(#[doc = #line])).collect()
}

fn definition(marked: &CType) -> Item {
    let name = format_ident!("{}", bare_name(marked));
    match &marked.item {
        Item::Struct(item) => {
            let (docs, fields) = (public_docs(&item.attrs), &item.fields);
            parse_quote!(#(#docs)* #[repr(C)] pub struct #name #fields)
        }
        Item::Type(item) => {
            let (docs, aliased) = (public_docs(&item.attrs), &item.ty);
            parse_quote!(#(#docs)* pub type #name = #aliased;)
        }
        Item::Enum(item) => {
            let (docs, mut variants) = (public_docs(&item.attrs), item.variants.clone());
            if doc_lines(&item.attrs).any(|line| line == " cbindgen:enum-trailing-values=[Count]") {
                variants.push(parse_quote!(Count));
            }
            for variant in &mut variants {
                variant.ident = format_ident!("{}", enumerator(bare_name(marked), &variant.ident.to_string()));
            }
            parse_quote!(#(#docs)* #[repr(C)] pub enum #name { #variants })
        }
        _ => unreachable!("only structs, enums and aliases are marked"),
    }
}

/// Replaces each Rust type with one that cbindgen prints as its C spelling, and each constant with its value.
struct Speller<'a> {
    source: &'a Source,
    file: &'a File,
    unit: &'a mut Unit,
    problems: &'a mut Vec<String>,
}

impl Speller<'_> {
    fn add(&mut self, item: Item) {
        let item = self.fold_item(item);
        self.unit.code += &format!("{}\n", item.to_token_stream());
    }

    /// Turns `const struct ggml_tensor *` into `*const ggml_tensor`.
    fn spell(&mut self, spelling: &str) -> Type {
        if let Some(pointee) = spelling.strip_suffix('*').map(str::trim_end) {
            let constant = pointee.strip_prefix("const ").filter(|rest| !rest.ends_with('*'));
            let target = self.spell(constant.unwrap_or(pointee));
            return if constant.is_some() { parse_quote!(*const #target) } else { parse_quote!(*mut #target) };
        }
        let bare = spelling.rsplit(' ').next().unwrap();
        let local = [format!("typedef_{bare}"), bare.into()].into_iter().find(|name| self.unit.defined.contains(name));
        let name = local.unwrap_or_else(|| {
            self.unit.spellings.insert(format!("foreign_{bare}"), spelling.into());
            format!("foreign_{bare}")
        });
        let name = format_ident!("{name}");
        parse_quote!(#name)
    }
}

impl Fold for Speller<'_> {
    fn fold_type(&mut self, ty: Type) -> Type {
        if let Type::Path(named) = &ty {
            if let Some(marked) = self.source.resolve(self.file, &named.path) {
                return self.spell(&marked.spelling);
            }
            let name = &named.path.segments.last().unwrap().ident;
            if !BUILT_IN.split(' ').any(|known| name == known) {
                self.problems.push(format!("{}: the type {name} has no `/// C:` line", self.file.path.display()));
            }
        }
        fold::fold_type(self, ty)
    }

    fn fold_expr(&mut self, expr: Expr) -> Expr {
        let Expr::Path(named) = &expr else { return fold::fold_expr(self, expr) };
        let name = named.path.segments.last().unwrap().ident.to_string();
        match self.file.constants.get(&name) {
            Some(value) => self.fold_expr(value.clone()),
            None => {
                self.problems.push(format!("{}: {name} is not a constant of this file", self.file.path.display()));
                expr
            }
        }
    }
}
