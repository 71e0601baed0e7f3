//! Symbols, for code and data that no debuginfo describes.

use super::{ElfAddr, ElfFile};
use object::{
    elf,
    read::elf::{FileHeader, SectionHeader, Sym},
};
use std::ops::Range;

#[derive(Clone)]
pub struct Symbol<'a> {
    pub addresses: Range<u64>,
    pub name: &'a [u8],
    /// Assembly often gives no size. Such a symbol reaches to the next.
    pub is_sized: bool,
    pub is_weak: bool,
    /// Whether it only picks the function that is to be called by this name.
    pub is_ifunc: bool,
    /// Among the names of one address, the greatest is shown.
    preference: (bool, bool, usize),
}

impl Symbol<'_> {
    fn rank(&self) -> impl Ord + use<> {
        (self.addresses.start, self.is_sized, self.preference)
    }
}

/// Sorted by address, with the best name for an address last.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Code,
    Data,
}

impl<'a> Symbols<'a> {
    /// Of code.
    pub fn of(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        Self::all(files, Kind::Code)
    }

    pub fn of_data(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        Self::all(files, Kind::Data)
    }

    fn all(files: impl IntoIterator<Item = &'a ElfFile>, kind: Kind) -> Self {
        let mut found = Vec::new();
        files
            .into_iter()
            .for_each(|file| file.each_symbol(kind, &mut |_, _, read| found.extend(read())));
        Self::new(found)
    }

    fn new(mut found: Vec<Symbol<'a>>) -> Self {
        found.sort_by_key(Symbol::rank);
        // A label within a function is only a place in it.
        let mut end = 0;
        found.retain(|symbol| {
            end = if symbol.is_sized {
                symbol.addresses.end
            } else {
                end
            };
            symbol.is_sized || symbol.addresses.start >= end
        });
        Self(found)
    }

    /// Answers only for the sorted `addresses`, and so needs no memory for the
    /// million other symbols of a large program.
    pub fn around(files: impl IntoIterator<Item = &'a ElfFile>, addresses: &[u64]) -> Self {
        // Those without a size, and those with one. Each has all the names of its address.
        let mut nearest: Vec<[Vec<Symbol>; 2]> = vec![Default::default(); addresses.len()];
        for file in files {
            file.each_symbol(Kind::Code, &mut |start, is_sized, read| {
                if let Some(slots) =
                    nearest.get_mut(addresses.partition_point(|&address| address < start))
                    && let slot = &mut slots[usize::from(is_sized)]
                    && slot
                        .first()
                        .is_none_or(|known| known.addresses.start <= start)
                    && let Some(symbol) = read()
                {
                    slot.retain(|known| known.addresses.start == start);
                    slot.push(symbol);
                }
            });
            file.release_pages();
        }
        Self::new(nearest.into_iter().flatten().flatten().collect())
    }

    pub fn at(&self, address: ElfAddr) -> Option<&Symbol<'a>> {
        self.all_at(address).last()
    }

    /// Every name of what `address` is in, the best one last.
    pub fn all_at(&self, address: ElfAddr) -> &[Symbol<'a>] {
        let before = &self.0[..self
            .0
            .partition_point(|symbol| symbol.addresses.start <= address.0)];
        match before
            .last()
            .filter(|symbol| symbol.addresses.contains(&address.0))
        {
            Some(best) => {
                &before[before
                    .partition_point(|symbol| symbol.addresses.start < best.addresses.start)..]
            }
            None => &[],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol<'a>> {
        self.0.iter()
    }
}

/// Is given a symbol's address, whether it has a size, and a way to read the rest of it.
type Visitor<'v, 'a> = dyn FnMut(u64, bool, &dyn Fn() -> Option<Symbol<'a>>) + 'v;

impl ElfFile {
    fn each_symbol<'a>(&'a self, kind: Kind, visit: &mut Visitor<'_, 'a>) {
        match self.object() {
            Ok(object::File::Elf64(file)) => each_symbol(&file, kind, visit),
            Ok(object::File::Elf32(file)) => each_symbol(&file, kind, visit),
            _ => {}
        }
    }
}

fn each_symbol<'a, Header: FileHeader>(
    file: &object::read::elf::ElfFile<'a, Header>,
    kind: Kind,
    visit: &mut Visitor<'_, 'a>,
) {
    let endian = file.endian();
    let is_wanted = |symbol: &Header::Sym| match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE => kind == Kind::Code,
        elf::STT_OBJECT => kind == Kind::Data,
        _ => false,
    };
    for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
        for (index, symbol) in table.enumerate().filter(|(_, symbol)| is_wanted(symbol)) {
            let (start, size): (u64, u64) = (
                symbol.st_value(endian).into(),
                symbol.st_size(endian).into(),
            );
            visit(start, size != 0, &|| {
                let section = file
                    .elf_section_table()
                    .section(table.symbol_section(endian, symbol, index).ok()??)
                    .ok()?;
                let name = table
                    .symbol_name(endian, symbol)
                    .ok()
                    .filter(|name| !name.is_empty())?;
                let is_label = symbol.st_type() == elf::STT_NOTYPE;
                let is_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
                // These mark a kind of contents, a section's bounds or a jump's target, and name no routine.
                let is_mark = || {
                    [&b"$"[..], b"__start_", b"__stop_"]
                        .iter()
                        .any(|start| name.starts_with(start))
                        || (symbol.is_local() && name.contains(&b'.'))
                };
                if (is_label && (!is_code || is_mark())) || (kind == Kind::Data && size == 0) {
                    return None;
                }
                let section_end = || {
                    section
                        .sh_addr(endian)
                        .into()
                        .saturating_add(section.sh_size(endian).into())
                };
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                Some(Symbol {
                    addresses: start..if size == 0 {
                        section_end()
                    } else {
                        start.saturating_add(size)
                    },
                    name,
                    is_sized: size != 0,
                    is_weak: symbol.is_weak(),
                    is_ifunc: symbol.st_type() == elf::STT_GNU_IFUNC,
                    preference: (!is_label, !symbol.is_local(), usize::MAX - underscores),
                })
                .filter(|symbol| !symbol.addresses.is_empty())
            });
        }
    }
}
