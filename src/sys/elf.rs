//! What a program or shared library says about itself, read without loading it.

use std::fs::File;
use std::path::Path;

use object::elf::{DT_NEEDED, FileHeader64, SHT_DYNSYM};
use object::read::elf::{Dyn, FileHeader, SectionTable, Sym};
use object::{Endianness, ReadCache};

type Sections<'a> = SectionTable<'a, FileHeader64<Endianness>, &'a ReadCache<File>>;

/// Gives `None` for a file that cannot be read as ELF.
fn read<R>(
    path: &Path,
    body: impl for<'a> FnOnce(Sections<'a>, Endianness, &'a ReadCache<File>) -> Option<R>,
) -> Option<R> {
    let data = ReadCache::new(File::open(path).ok()?);
    let header = FileHeader64::<Endianness>::parse(&data).ok()?;
    let endian = header.endian().ok()?;
    body(header.sections(endian, &data).ok()?, endian, &data)
}

/// The names of the libraries that the file is linked to.
pub fn needed_libraries(path: &Path) -> Vec<String> {
    let names = read(path, |sections, endian, data| {
        let (entries, link) = sections.dynamic(endian, data).ok()??;
        let strings = sections.strings(endian, data, link).ok()?;
        let needed = entries.iter().filter(|entry| entry.d_tag(endian) == DT_NEEDED);
        needed.map(|entry| Some(String::from_utf8_lossy(entry.string(endian, strings).ok()?).into())).collect()
    });
    names.unwrap_or_default()
}

pub fn exports(path: &Path, name: &str) -> bool {
    let found = read(path, |sections, endian, data| {
        let symbols = sections.symbols(endian, data, SHT_DYNSYM).ok()?;
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined(endian));
        Some(defined.any(|symbol| symbols.symbol_name(endian, symbol) == Ok(name.as_bytes())))
    });
    found == Some(true)
}
