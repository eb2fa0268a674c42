//! Reads the crate's exports, and the types whose `C:` doc line says how C spells them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Attribute, Expr, ExprLit, Item, Lit, Meta, UseTree};

pub struct Source {
    pub files: Vec<File>,
}

pub struct File {
    pub path: PathBuf,
    /// The first line of its doc comment, without the full stop.
    pub title: String,
    pub exports: Vec<syn::ItemFn>,
    pub types: Vec<CType>,
    pub constants: HashMap<String, Expr>,
    /// The full path of each imported name.
    imports: HashMap<String, Vec<String>>,
}

/// A type marked `/// C: SPELLING` or `/// C: SPELLING in HEADER`.
pub struct CType {
    pub name: String,
    pub spelling: String,
    /// The header that defines it. Without one, the type is only referred to.
    pub header: Option<String>,
    pub item: Item,
}

impl Source {
    pub fn read(folder: &Path) -> Self {
        let matters = |text: &str| text.contains("/// C: ") || text.contains("#[unsafe(no_mangle)]");
        let texts = rust_files(folder).into_iter().map(|path| (fs::read_to_string(&path).unwrap(), path));
        Self { files: texts.filter(|(text, _)| matters(text)).map(|(text, path)| File::parse(path, &text)).collect() }
    }

    /// The marked type that `path` means in `file`. Among namesakes, the one in the module that the path names wins.
    pub fn resolve<'a>(&'a self, file: &'a File, path: &syn::Path) -> Option<&'a CType> {
        let mut full: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        if let Some(imported) = file.imports.get(&full[0]) {
            full.splice(..1, imported.iter().cloned());
        }
        let (name, modules) = full.split_last()?;
        let closeness = |home: &File| match modules.first().map(String::as_str) {
            None | Some("super" | "self") => home.path.iter().zip(&file.path).take_while(|(a, b)| a == b).count(),
            Some(_) => modules
                .iter()
                .filter(|module| home.path.with_extension("").iter().any(|part| part == &***module))
                .count(),
        };
        let all = self.files.iter().flat_map(|home| home.types.iter().map(move |marked| (home, marked)));
        all.filter(|(_, marked)| marked.name == *name).max_by_key(|(home, _)| closeness(home)).map(|(_, marked)| marked)
    }
}

impl File {
    fn parse(path: PathBuf, text: &str) -> Self {
        let syn::File { attrs, items, .. } =
            syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let title = doc_lines(&attrs).next().unwrap_or_default().trim_matches([' ', '.']).to_owned();
        let mut file =
            Self { path, title, exports: vec![], types: vec![], constants: HashMap::new(), imports: HashMap::new() };
        for item in items {
            match &item {
                Item::Fn(function) if function.sig.abi.is_some() && is_unmangled(&function.attrs) => {
                    file.exports.push(function.clone())
                }
                Item::Const(constant) => {
                    let c_macro = c_line(&constant.attrs).map(|name| Expr::Verbatim(name.parse().unwrap()));
                    file.constants.insert(constant.ident.to_string(), c_macro.unwrap_or(*constant.expr.clone()));
                }
                Item::Use(import) => file.import(&import.tree, &[]),
                Item::Struct(syn::ItemStruct { ident, attrs, .. })
                | Item::Enum(syn::ItemEnum { ident, attrs, .. })
                | Item::Type(syn::ItemType { ident, attrs, .. }) => {
                    let Some(line) = c_line(attrs) else { continue };
                    let (spelling, header) =
                        line.split_once(" in ").map_or((&*line, None), |(a, b)| (a, Some(b.into())));
                    file.types.push(CType { name: ident.to_string(), spelling: spelling.into(), header, item });
                }
                _ => {}
            }
        }
        file
    }

    fn import(&mut self, tree: &UseTree, prefix: &[String]) {
        let joined = |last: &syn::Ident| [prefix, &[last.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.import(&path.tree, &joined(&path.ident)),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(tree, prefix)),
            UseTree::Name(name) => drop(self.imports.insert(name.ident.to_string(), joined(&name.ident))),
            UseTree::Rename(alias) => drop(self.imports.insert(alias.rename.to_string(), joined(&alias.ident))),
            UseTree::Glob(_) => {}
        }
    }
}

/// Whether C calls it by its own name, which a macro of the header may turn into the one that build.rs chose.
fn is_unmangled(attrs: &[Attribute]) -> bool {
    let keeps_name = |text: String| text == "no_mangle" || text.starts_with("export_name = env");
    attrs.iter().any(|attr| matches!(&attr.meta, Meta::List(list) if keeps_name(list.tokens.to_string())))
}

/// What follows `C: ` in a doc comment.
fn c_line(attrs: &[Attribute]) -> Option<String> {
    doc_lines(attrs).find_map(|line| line.strip_prefix(" C: ").map(str::to_owned))
}

pub fn doc_lines(attrs: &[Attribute]) -> impl Iterator<Item = String> {
    attrs.iter().filter(|attr| attr.path().is_ident("doc")).filter_map(|attr| match &attr.meta {
        Meta::NameValue(syn::MetaNameValue { value: Expr::Lit(ExprLit { lit: Lit::Str(text), .. }), .. }) => {
            Some(text.value())
        }
        _ => None,
    })
}

/// Every `.rs` file under `folder`, in a fixed order.
pub fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort_by_key(|path| (path.is_dir(), path.clone()));
    let all = entries.into_iter().flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}
