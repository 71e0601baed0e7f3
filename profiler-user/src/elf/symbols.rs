//! Reads symbol tables, which name the code and data that no debuginfo describes.

use super::{ElfAddr, ElfFile};
use object::{
    SymbolIndex, elf,
    read::elf::{FileHeader, SectionHeader, Sym, SymbolTable},
};
use std::{cmp::Reverse, ops::Range};

#[derive(Clone)]
pub struct Symbol<'a> {
    pub addresses: Range<u64>,
    pub name: &'a [u8],
    /// False if the table gives no size, as is common in assembly. Such a symbol extends to the
    /// next one.
    pub is_sized: bool,
    pub is_weak: bool,
    /// Whether the symbol is an IFUNC resolver, which only picks the function to be called.
    pub is_ifunc: bool,
    preference: Preference,
}

/// Orders the aliases of one address. The greatest is shown, and earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    has_type: bool,
    is_global: bool,
    leading_underscores: Reverse<usize>,
}

/// Symbols in order of address. The best name for an address is the last of its aliases.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

#[derive(Clone, Copy, PartialEq)]
enum SymbolKind {
    Code,
    Data,
}

/// The closest symbols that start at or before some address. Each list holds aliases.
#[derive(Clone, Default)]
struct NearestSymbols<'a> {
    without_size: Vec<Symbol<'a>>,
    with_size: Vec<Symbol<'a>>,
}

impl<'a> Symbols<'a> {
    /// Reads all code symbols.
    pub fn of(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        Self::read_all(files, SymbolKind::Code)
    }

    /// Reads all data symbols.
    pub fn of_data(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        Self::read_all(files, SymbolKind::Data)
    }

    fn read_all(files: impl IntoIterator<Item = &'a ElfFile>, kind: SymbolKind) -> Self {
        let mut symbols = Vec::new();
        for file in files {
            file.visit_symbols(kind, &mut |entry| symbols.extend((entry.read)()));
        }
        Self::new(symbols)
    }

    fn new(mut symbols: Vec<Symbol<'a>>) -> Self {
        symbols.sort_by_key(|symbol| (symbol.addresses.start, symbol.is_sized, symbol.preference));
        // A label inside a function does not start another function.
        let mut function_end = 0;
        symbols.retain(|symbol| {
            if symbol.is_sized {
                function_end = symbol.addresses.end;
            }
            symbol.is_sized || symbol.addresses.start >= function_end
        });
        Self(symbols)
    }

    /// Reads only the code symbols that are needed to look up the sorted `addresses`.
    /// The million other symbols of a large program then take no memory.
    pub fn around(files: impl IntoIterator<Item = &'a ElfFile>, addresses: &[u64]) -> Self {
        let mut nearest = vec![NearestSymbols::default(); addresses.len()];
        for file in files {
            file.visit_symbols(SymbolKind::Code, &mut |entry| {
                let next_address = addresses.partition_point(|&address| address < entry.start);
                if let Some(nearest) = nearest.get_mut(next_address) {
                    nearest.offer(entry);
                }
            });
            file.release_pages();
        }
        let mut symbols = Vec::new();
        for nearest in nearest {
            symbols.extend(nearest.without_size);
            symbols.extend(nearest.with_size);
        }
        Self::new(symbols)
    }

    /// Returns the best symbol that contains `address`.
    pub fn at(&self, address: ElfAddr) -> Option<&Symbol<'a>> {
        self.all_at(address).last()
    }

    /// Returns the symbol that contains `address` and all its aliases, with the best one last.
    pub fn all_at(&self, address: ElfAddr) -> &[Symbol<'a>] {
        let end = self
            .0
            .partition_point(|symbol| symbol.addresses.start <= address.0);
        let candidates = &self.0[..end];
        match candidates.last() {
            Some(best) if best.addresses.contains(&address.0) => {
                let start = best.addresses.start;
                let first = candidates.partition_point(|symbol| symbol.addresses.start < start);
                &candidates[first..]
            }
            _ => &[],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol<'a>> {
        self.0.iter()
    }
}

impl<'a> NearestSymbols<'a> {
    /// Keeps the entry unless a closer symbol is known.
    fn offer(&mut self, entry: &TableEntry<'_, 'a>) {
        let aliases = if entry.is_sized {
            &mut self.with_size
        } else {
            &mut self.without_size
        };
        if aliases
            .first()
            .is_some_and(|known| known.addresses.start > entry.start)
        {
            return;
        }
        if let Some(symbol) = (entry.read)() {
            aliases.retain(|known| known.addresses.start == entry.start);
            aliases.push(symbol);
        }
    }
}

/// An entry of a symbol table. Its name is read only on demand, since that touches other pages.
struct TableEntry<'r, 'a> {
    start: u64,
    is_sized: bool,
    /// Reads the whole symbol, or returns `None` if the entry names no function or variable.
    read: &'r dyn Fn() -> Option<Symbol<'a>>,
}

type Visitor<'v, 'a> = dyn FnMut(&TableEntry<'_, 'a>) + 'v;

impl ElfFile {
    fn visit_symbols<'a>(&'a self, kind: SymbolKind, visit: &mut Visitor<'_, 'a>) {
        match self.object() {
            Ok(object::File::Elf64(file)) => visit_symbols(&file, kind, visit),
            Ok(object::File::Elf32(file)) => visit_symbols(&file, kind, visit),
            _ => {}
        }
    }
}

fn visit_symbols<'a, Header: FileHeader>(
    file: &object::read::elf::ElfFile<'a, Header>,
    kind: SymbolKind,
    visit: &mut Visitor<'_, 'a>,
) {
    let endian = file.endian();
    for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
        for (index, symbol) in table.enumerate() {
            let is_sized = symbol.st_size(endian).into() != 0;
            let is_wanted = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE => kind == SymbolKind::Code,
                elf::STT_OBJECT => kind == SymbolKind::Data && is_sized,
                _ => false,
            };
            if is_wanted {
                visit(&TableEntry {
                    start: symbol.st_value(endian).into(),
                    is_sized,
                    read: &|| read_symbol(file, table, index),
                });
            }
        }
    }
}

fn read_symbol<'a, Header: FileHeader>(
    file: &object::read::elf::ElfFile<'a, Header>,
    table: &SymbolTable<'a, Header>,
    index: SymbolIndex,
) -> Option<Symbol<'a>> {
    let endian = file.endian();
    let symbol = table.symbol(index).ok()?;
    let section_index = table.symbol_section(endian, symbol, index).ok()??;
    let section = file.elf_section_table().section(section_index).ok()?;
    let name = table.symbol_name(endian, symbol).ok()?;

    let is_label = symbol.st_type() == elf::STT_NOTYPE;
    let is_in_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
    if name.is_empty() || (is_label && (!is_in_code || is_marker(name, symbol.is_local()))) {
        return None;
    }

    let start: u64 = symbol.st_value(endian).into();
    let size: u64 = symbol.st_size(endian).into();
    let end = if size == 0 {
        let section_start: u64 = section.sh_addr(endian).into();
        section_start.saturating_add(section.sh_size(endian).into())
    } else {
        start.saturating_add(size)
    };
    if end <= start {
        return None;
    }
    Some(Symbol {
        addresses: start..end,
        name,
        is_sized: size != 0,
        is_weak: symbol.is_weak(),
        is_ifunc: symbol.st_type() == elf::STT_GNU_IFUNC,
        preference: Preference {
            has_type: !is_label,
            is_global: !symbol.is_local(),
            leading_underscores: Reverse(name.iter().take_while(|&&byte| byte == b'_').count()),
        },
    })
}

/// Whether a label only marks a position, and names no function.
fn is_marker(name: &[u8], is_local: bool) -> bool {
    let is_arm_mapping_symbol = name.starts_with(b"$");
    let is_section_bound = name.starts_with(b"__start_") || name.starts_with(b"__stop_");
    let is_jump_target = is_local && name.contains(&b'.');
    is_arm_mapping_symbol || is_section_bound || is_jump_target
}
