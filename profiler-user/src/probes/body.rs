//! The machine code that holds copies of a function, with the line of each instruction.

use super::{
    Catalog,
    catalog::{Function, Instance, Unit},
    compiler::Build,
};
use crate::{
    code::Instruction,
    symbolize::dwarf::{
        FileName,
        lines::{FileNames, Position, Row},
        scopes::Scope,
    },
};
use gimli::UnitOffset;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, sync::Arc};

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The compiler gave it no line.
    Nowhere,
    /// In the function that the copies are inlined into.
    Outside,
    /// With an index into [`Body::lines`].
    Own(usize),
    /// In something that this line calls, and that was inlined.
    Inlined(usize),
}

impl Place {
    pub fn line(self) -> Option<usize> {
        if let Self::Own(line) | Self::Inlined(line) = self {
            Some(line)
        } else {
            None
        }
    }
}

/// One line of one copy.
pub struct Line {
    /// The copy's index in its unit.
    pub copy: usize,
    pub file: Arc<FileName>,
    pub number: u32,
    /// Of its first instruction.
    pub address: u64,
}

/// Where a statement starts. It stays in place when the statement's instructions move, or are done without.
pub struct Mark {
    /// It lies before this one.
    pub instruction: usize,
    pub file: Arc<FileName>,
    pub number: u32,
    pub column: u64,
    /// Whether its line has a mark outside all bodies too. That is of a copy of which no instruction is left.
    pub has_stray_twin: bool,
}

/// One function that is not inlined: the wanted one, or one with copies of it inside.
pub struct Body<'a> {
    pub unit: &'a Unit,
    pub host: usize,
    pub is_wanted_itself: bool,
    /// In order of address, as are `places`.
    pub instructions: Vec<Instruction>,
    pub places: Vec<Place>,
    pub lines: Vec<Line>,
    /// Where rows of the line table start.
    pub rows: Vec<usize>,
    pub build: Build,
    /// In order of address. There are some only if the build is [`Build::Marked`].
    pub marks: Vec<Mark>,
}

impl<'a> Body<'a> {
    /// The bodies of one unit that hold wanted functions. One whose bytes are not the
    /// instructions that its debuginfo promises is an `Err`, since a probe there could do harm.
    pub fn all_in(
        catalog: &Catalog,
        unit: &'a Unit,
        is_wanted: impl Fn(&Function) -> bool,
    ) -> Vec<Result<Self, &'a Instance>> {
        let mut copies = FxHashMap::<UnitOffset, usize>::default();
        let mut hosts = BTreeSet::new();
        for (index, instance) in unit
            .instances
            .iter()
            .enumerate()
            .filter(|(_, found)| is_wanted(&found.function))
        {
            let continued = instance.parent.filter(|_| instance.is_continuation);
            let copy =
                continued.and_then(|parent| copies.get(&unit.instances[parent].entry).copied());
            copies.insert(instance.entry, copy.unwrap_or(index));
            hosts.insert(instance.host);
        }
        let info = catalog.info;
        let Some(dwarf_unit) = (!hosts.is_empty())
            .then(|| info.tolerate(info.unit_at(unit.offset)))
            .flatten()
        else {
            return Vec::new();
        };
        let dwarf_unit = dwarf_unit.unit_ref(&info.dwarf);
        let mut row_starts = BTreeSet::new();
        let mut statements = Vec::new();
        info.tolerate(info.each_row(dwarf_unit, |row| {
            row_starts.insert(row.addresses.start);
            statements.extend(row.is_statement.then_some(row));
        }));
        statements.sort_by_key(|row| row.addresses.start);
        let decode =
            |host| Self::decode(catalog, unit, host, &row_starts).ok_or(&unit.instances[host]);
        let mut bodies: Vec<_> = hosts.into_iter().map(decode).collect();

        let starts = bodies
            .iter()
            .flatten()
            .flat_map(|body| &body.instructions)
            .map(|instruction| instruction.addresses.start);
        let addresses = Vec::from_iter(starts.collect::<BTreeSet<u64>>());
        let rows = info.rows_at(dwarf_unit, &addresses);
        let chains = info.with_entries(dwarf_unit, |info, entries| {
            info.scopes_at(entries, &addresses)
        });
        let mut files = FileNames::new(dwarf_unit);
        for body in bodies.iter_mut().flatten() {
            body.is_wanted_itself = copies.contains_key(&unit.instances[body.host].entry);
            body.place_instructions(&copies, &mut files, |address| {
                let index = addresses.partition_point(|&other| other < address);
                (rows[index], &chains[index])
            });
        }
        info.with_entries(dwarf_unit, |info, entries| {
            for body in bodies.iter_mut().flatten() {
                body.build = info
                    .tolerate(Build::of(entries, body.instance().entry))
                    .unwrap_or(Build::Unmarked);
            }
        });
        let strays = statements
            .iter()
            .filter(|row| addresses.binary_search(&row.addresses.start).is_err());
        let strays = FxHashSet::from_iter(strays.map(|row| row.position));
        for body in bodies
            .iter_mut()
            .flatten()
            .filter(|body| body.build == Build::Marked)
        {
            body.find_marks(&statements, &strays, &mut files);
        }
        bodies
    }

    fn find_marks(
        &mut self,
        statements: &[Row],
        strays: &FxHashSet<Position>,
        files: &mut FileNames,
    ) {
        for range in &self.instance().ranges {
            let [first, end] = [range.start, range.end]
                .map(|at| statements.partition_point(|row| row.addresses.start < at));
            for &Row {
                ref addresses,
                position,
                column,
                ..
            } in &statements[first..end]
            {
                let found = self.index_at(addresses.start).zip(files.get(position.file));
                self.marks.extend(found.map(|(instruction, file)| Mark {
                    instruction,
                    file,
                    number: position.line,
                    column,
                    has_stray_twin: strays.contains(&position),
                }));
            }
        }
        self.marks.sort_by_key(|mark| mark.instruction);
    }

    fn decode(
        catalog: &Catalog,
        unit: &'a Unit,
        host: usize,
        row_starts: &BTreeSet<u64>,
    ) -> Option<Self> {
        let mut ranges = unit.instances[host].ranges.clone();
        ranges.sort_by_key(|range| range.start);
        let mut body = Self {
            unit,
            host,
            is_wanted_itself: false,
            instructions: Vec::new(),
            places: Vec::new(),
            lines: Vec::new(),
            rows: Vec::new(),
            build: Build::Unmarked,
            marks: Vec::new(),
        };
        for range in ranges {
            if body
                .instructions
                .last()
                .is_some_and(|last| last.addresses.end > range.start)
            {
                return None;
            }
            body.instructions
                .extend(catalog.subject.elf.instructions_in(&range)?);
            for &address in row_starts.range(range) {
                body.rows.push(body.index_at(address)?);
            }
        }
        body.index_at(body.entry_address()).map(|_| body)
    }

    fn place_instructions<'s>(
        &mut self,
        copies: &FxHashMap<UnitOffset, usize>,
        files: &mut FileNames,
        debuginfo_at: impl Fn(u64) -> (Option<Position>, &'s Vec<Scope>),
    ) {
        let rows: FxHashSet<usize> = self.rows.iter().copied().collect();
        let mut lines = IndexMap::new();
        let entry = self.entry_address();
        for (index, instruction) in self.instructions.iter_mut().enumerate() {
            // Without optimisation, a line such as `break;` can be just a `nop`.
            instruction.is_filler &= !rows.contains(&index);
            // These come before their own line's row, and so lie in that of the code above.
            if instruction.is_filler
                || (instruction.is_landing_mark && instruction.addresses.start != entry)
            {
                self.places.push(Place::Nowhere);
                continue;
            }
            let (row, chain) = debuginfo_at(instruction.addresses.start);
            let innermost = chain
                .iter()
                .enumerate()
                .rev()
                .find_map(|(at, scope)| Some((at, *copies.get(&scope.entry)?)));
            // Where the linker merged identical functions, the chain is of the first.
            let Some((depth, copy)) = innermost.or(self.is_wanted_itself.then_some((0, self.host)))
            else {
                let is_hosts =
                    instruction.transfer.is_call() || row.is_some_and(|row| row.line != 0);
                self.places.push(if is_hosts {
                    Place::Outside
                } else {
                    Place::Nowhere
                });
                continue;
            };
            let callee = chain.get(depth + 1);
            let position = callee
                .map_or(row, |callee| callee.call)
                .filter(|at| at.line != 0);
            self.places.push(
                match position.and_then(|at| Some((files.get(at.file)?, at.line))) {
                    None => Place::Nowhere,
                    Some((file, number)) => {
                        let slot = lines.entry((copy, file.spelling.clone(), number));
                        let line = slot.index();
                        slot.or_insert(Line {
                            copy,
                            file,
                            number,
                            address: instruction.addresses.start,
                        });
                        if callee.is_some() {
                            Place::Inlined(line)
                        } else {
                            Place::Own(line)
                        }
                    }
                },
            );
        }
        self.lines = lines.into_values().collect();
    }

    pub fn instance(&self) -> &'a Instance {
        &self.unit.instances[self.host]
    }

    pub fn entry_address(&self) -> u64 {
        self.instance()
            .ranges
            .first()
            .map_or(0, |range| range.start)
    }

    /// The index of the instruction that starts at `address`.
    pub fn index_at(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |instruction| instruction.addresses.start)
            .ok()
    }

    /// The index of the instruction that `address` is in.
    pub fn index_around(&self, address: u64) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|instruction| instruction.addresses.start <= address)
            .checked_sub(1)?;
        self.instructions[index]
            .addresses
            .contains(&address)
            .then_some(index)
    }
}
