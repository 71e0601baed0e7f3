//! Reads split DWARF. The binary has only a skeleton of each unit, with the line table. The unit's
//! entries are in a split unit, in a .dwo file or a .dwp package.

use super::{DebugInfo, Dwarf, Reader, Unit, UnitRef, load, section};
use crate::{elf::ElfFile, symbolize::lock};
use gimli::{DwarfPackage, DwoId, SectionId};

impl<'a> DebugInfo<'a> {
    /// Calls `read` with the unit that holds the entries of `unit`. That is its split unit if it is
    /// a skeleton and the split unit can be found, and otherwise `unit` itself.
    pub fn with_entries<T>(
        &self,
        unit: UnitRef<'_, 'a>,
        read: impl for<'b> FnOnce(&DebugInfo<'b>, UnitRef<'_, 'b>) -> T,
    ) -> T {
        let Some(id) = unit.dwo_id else {
            return read(self, unit);
        };
        if let Some(dwarf) = self.in_main_file(id)
            && let Some(split) = find_split_unit(&dwarf, &unit)
        {
            return read(self, split.unit_ref(&dwarf));
        }
        if let Some(package) = self.files.dwp()
            && let Some(dwarf) = self.in_package(package, id)
            && let Some(split) = find_split_unit(&dwarf, &unit)
        {
            return read(self, split.unit_ref(&dwarf));
        }
        let name = dwo_name(unit).unwrap_or_default();
        let comp_dir = unit.comp_dir.map(|path| path.slice()).unwrap_or_default();
        for file in self.files.dwo_candidates(comp_dir, name) {
            if let Some(dwarf) = self.in_dwo(&file)
                && let Some(split) = find_split_unit(&dwarf, &unit)
            {
                return read(self, split.unit_ref(&dwarf));
            }
        }
        lock(&self.problems).missing_dwo.get_or_insert(name.into());
        read(self, unit)
    }

    /// Some builds put the sections of a package, or of one .dwo file, in the debug file itself.
    fn in_main_file(&self, id: DwoId) -> Option<Dwarf<'a>> {
        self.elf.section(".debug_info.dwo")?;
        self.in_package(self.elf, id)
            .or_else(|| self.in_dwo(self.elf))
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

fn dwo_name<'a>(skeleton: UnitRef<'_, 'a>) -> Option<&'a [u8]> {
    let attribute = skeleton.dwo_name().ok()??;
    Some(skeleton.attr_string(attribute).ok()?.slice())
}

/// Returns the unit in `dwarf` that belongs to `skeleton`.
fn find_split_unit<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Option<Unit<'a>> {
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        let mut unit = dwarf.unit(header).ok()?;
        // A .dwo file from another build has another id.
        if unit.dwo_id == skeleton.dwo_id {
            unit.copy_relocated_attributes(skeleton);
            return Some(unit);
        }
    }
    None
}
