//! Function symbols, for code that no debuginfo describes.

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
    /// Among the names of one address, the greatest is shown.
    preference: (bool, bool, usize),
}

impl Symbol<'_> {
    fn rank(&self) -> impl Ord + use<> {
        (self.addresses.start, self.preference)
    }
}

/// Sorted by address, with the best name for an address last.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

impl<'a> Symbols<'a> {
    pub fn of(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        let mut found = Vec::new();
        files.into_iter().for_each(|file| file.each_function(&mut |_, read| found.extend(read())));
        found.sort_by_key(Symbol::rank);
        Self(found)
    }

    /// Answers only for the sorted `addresses`, and so needs no memory for the
    /// million other symbols of a large program.
    pub fn around(files: impl IntoIterator<Item = &'a ElfFile>, addresses: &[u64]) -> Self {
        let mut nearest: Vec<Option<Symbol>> = vec![None; addresses.len()];
        for file in files {
            file.each_function(&mut |start, read| {
                if let Some(slot) = nearest.get_mut(addresses.partition_point(|&address| address < start))
                    && slot.as_ref().is_none_or(|known| known.addresses.start <= start)
                {
                    *slot = slot.take().into_iter().chain(read()).max_by_key(Symbol::rank);
                }
            });
            file.release_pages();
        }
        Self(nearest.into_iter().flatten().collect())
    }

    pub fn at(&self, address: ElfAddr) -> Option<&Symbol<'a>> {
        let after = self.0.partition_point(|symbol| symbol.addresses.start <= address.0);
        self.0[..after].last().filter(|symbol| symbol.addresses.contains(&address.0))
    }
}

/// Is given a function's address, and a way to read the rest of its symbol.
type Visitor<'v, 'a> = dyn FnMut(u64, &dyn Fn() -> Option<Symbol<'a>>) + 'v;

impl ElfFile {
    fn each_function<'a>(&'a self, visit: &mut Visitor<'_, 'a>) {
        match self.object() {
            Ok(object::File::Elf64(file)) => each_function(&file, visit),
            Ok(object::File::Elf32(file)) => each_function(&file, visit),
            _ => {}
        }
    }
}

fn each_function<'a, Header: FileHeader>(file: &object::read::elf::ElfFile<'a, Header>, visit: &mut Visitor<'_, 'a>) {
    let endian = file.endian();
    for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
        for (index, symbol) in
            table.enumerate().filter(|(_, symbol)| matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC))
        {
            let (start, size): (u64, u64) = (symbol.st_value(endian).into(), symbol.st_size(endian).into());
            visit(start, &|| {
                let section =
                    file.elf_section_table().section(table.symbol_section(endian, symbol, index).ok()??).ok()?;
                let name = table.symbol_name(endian, symbol).ok().filter(|name| !name.is_empty())?;
                // Assembly often gives no size: such a symbol reaches to the next.
                let section_end = || section.sh_addr(endian).into().saturating_add(section.sh_size(endian).into());
                let end = if size == 0 { section_end() } else { start.saturating_add(size) };
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                Some(Symbol {
                    addresses: start..end,
                    name,
                    preference: (size != 0, !symbol.is_local(), usize::MAX - underscores),
                })
            });
        }
    }
}
