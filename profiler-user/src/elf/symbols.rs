//! Function symbols, for code that no debuginfo describes.

use super::{ElfAddr, ElfFile};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ops::Range;

pub struct Symbol<'a> {
    pub addresses: Range<u64>,
    pub name: &'a [u8],
}

/// Sorted by address, with the best name for an address last.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

impl<'a> Symbols<'a> {
    pub fn of(files: impl IntoIterator<Item = &'a ElfFile>) -> Self {
        let mut found = Vec::new();
        for object in files.into_iter().filter_map(|file| file.object().ok()) {
            for symbol in object.symbols().chain(object.dynamic_symbols()) {
                let (Some(section), Ok(name)) = (symbol.section_index(), symbol.name_bytes()) else {
                    continue;
                };
                if symbol.kind() != SymbolKind::Text || name.is_empty() {
                    continue;
                }
                // Assembly often gives no size: such a symbol reaches to the next.
                let end = match (symbol.size(), object.section_by_index(section)) {
                    (0, Ok(section)) => section.address().saturating_add(section.size()),
                    (size, _) => symbol.address().saturating_add(size),
                };
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let preference = (symbol.size() != 0, !symbol.is_local(), usize::MAX - underscores);
                found.push((preference, Symbol { addresses: symbol.address()..end, name }));
            }
        }
        found.sort_by_key(|(preference, symbol)| (symbol.addresses.start, *preference));
        Self(found.into_iter().map(|(_, symbol)| symbol).collect())
    }

    pub fn at(&self, address: ElfAddr) -> Option<&Symbol<'a>> {
        let after = self.0.partition_point(|symbol| symbol.addresses.start <= address.0);
        self.0[..after].last().filter(|symbol| symbol.addresses.contains(&address.0))
    }
}
