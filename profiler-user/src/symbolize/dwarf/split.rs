//! Split DWARF: a unit's entries live in a .dwo or .dwp file, while its line
//! table stays in the binary.

use super::{DebugInfo, Dwarf, Reader, Unit, UnitRef, load, section};
use crate::elf::ElfFile;
use gimli::{DwarfPackage, DwoId, SectionId};

impl<'a> DebugInfo<'a> {
    /// Calls `read` with the unit that holds the entries of `unit`. That is
    /// `unit` itself unless it is split and its other half can be found.
    pub fn with_entries<T>(
        &self,
        unit: UnitRef<'_, 'a>,
        read: impl for<'b> FnOnce(&DebugInfo<'b>, UnitRef<'_, 'b>) -> T,
    ) -> T {
        let Some(id) = unit.dwo_id else {
            return read(self, unit);
        };
        let in_package = || self.in_package(self.files.dwp()?, id);
        // Some builds put a package's sections, or one unit's, in the debug file itself.
        let has_own = self.elf.section(".debug_info.dwo").is_some();
        let own = has_own
            .then(|| {
                self.in_package(self.elf, id)
                    .or_else(|| self.in_dwo(self.elf))
            })
            .flatten();
        for dwarf in own
            .into_iter()
            .chain(std::iter::once_with(in_package).flatten())
        {
            if let Some(half) = other_half(&dwarf, &unit) {
                return read(self, half.unit_ref(&dwarf));
            }
        }
        let name = unit
            .dwo_name()
            .ok()
            .flatten()
            .and_then(|name| unit.attr_string(name).ok());
        let name = name.map(|name| name.slice()).unwrap_or_default();
        for file in self.files.dwo_candidates(
            unit.comp_dir.map(|path| path.slice()).unwrap_or_default(),
            name,
        ) {
            if let Some(dwarf) = self.in_dwo(&file)
                && let Some(half) = other_half(&dwarf, &unit)
            {
                return read(self, half.unit_ref(&dwarf));
            }
        }
        self.note(|problems| _ = problems.missing_dwo.get_or_insert(name.into()));
        read(self, unit)
    }

    fn in_dwo<'b>(&self, file: &'b ElfFile) -> Option<Dwarf<'b>>
    where
        'a: 'b,
    {
        let mut dwarf = load(file, SectionId::dwo_name).ok()?;
        dwarf.make_dwo(&self.dwarf);
        Some(dwarf)
    }

    fn in_package(&self, package: &'a ElfFile, id: DwoId) -> Option<Dwarf<'a>> {
        let sections = |id: SectionId| section(package, id.dwo_name());
        let package = DwarfPackage::load(sections, Reader::new(&[], gimli::LittleEndian)).ok()?;
        self.tolerate(package.find_cu(id, &self.dwarf))?
    }
}

fn other_half<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Option<Unit<'a>> {
    let mut headers = dwarf.units();
    loop {
        let mut unit = dwarf.unit(headers.next().ok()??).ok()?;
        // A .dwo from another build has another id.
        if unit.dwo_id == skeleton.dwo_id {
            unit.copy_relocated_attributes(skeleton);
            return Some(unit);
        }
    }
}
