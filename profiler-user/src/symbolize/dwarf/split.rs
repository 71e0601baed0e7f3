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
        if let Some(dwarf) = self.files.package().and_then(|package| self.in_package(package, id))
            && let Some(half) = other_half(&dwarf, &unit)
        {
            return read(self, half.unit_ref(&dwarf));
        }
        let name = unit.dwo_name().ok().flatten().and_then(|name| unit.attr_string(name).ok());
        let name = name.map(|name| name.slice()).unwrap_or_default();
        for file in self.files.dwo_candidates(unit.comp_dir.map(|path| path.slice()).unwrap_or_default(), name) {
            if let Ok(mut dwarf) = load(&file, SectionId::dwo_name) {
                dwarf.make_dwo(&self.dwarf);
                if let Some(half) = other_half(&dwarf, &unit) {
                    return read(self, half.unit_ref(&dwarf));
                }
            }
        }
        self.note(|problems| _ = problems.missing_dwo.get_or_insert(name.into()));
        read(self, unit)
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
