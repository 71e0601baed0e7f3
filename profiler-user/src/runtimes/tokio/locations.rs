//! Finds the pinned pointers to a root future among the variables of a function.

use super::{
    catalog::{Catalog, Die},
    types::{Entry, MAX_WRAPPERS, TypeKey},
};
use crate::{
    code::origins::Origin,
    runtimes::{Memory, NativeFrame},
    symbolize::dwarf::{Reader, UnitRef},
};
use gimli::{AttributeValue, Expression, Operation};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A type without the `Pin`s, boxes and references around it.
#[derive(Clone, Copy)]
pub struct Unwrapped {
    pub inner: Die,
    pub key: TypeKey,
    /// The number of pointers that lead to the inner value.
    pub pointers: usize,
    is_pinned: bool,
}

impl Unwrapped {
    pub fn new(catalog: &Catalog, mut inner: Die) -> Option<Self> {
        let mut pointers = 0;
        let mut is_pinned = false;
        for _ in 0..MAX_WRAPPERS {
            let found = catalog.read_type(inner)?;
            if let Some(pointee) = found.pointee {
                pointers += 1;
                inner = pointee;
            } else if found.bare_name() == "Pin" {
                is_pinned = true;
                inner = found.members.first()?.field.of_type;
            } else {
                return Some(Self {
                    inner,
                    key: catalog.type_key(inner)?,
                    pointers,
                    is_pinned,
                });
            }
        }
        None
    }
}

/// One step in computing an address.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Add(i64),
    Load,
}

/// The way from a register of a frame to a future.
#[derive(Clone, PartialEq)]
pub struct Way {
    pub register: u8,
    steps: Vec<Step>,
}

impl Way {
    pub fn to(origin: Origin) -> Self {
        let mut steps = vec![Step::Add(origin.offset)];
        steps.extend(origin.is_loaded.then_some(Step::Load));
        Self {
            register: origin.register,
            steps,
        }
    }

    pub fn plus(mut self, amount: i64) -> Self {
        self.steps.push(Step::Add(amount));
        self
    }

    /// Goes on along `rest`, whose register holds the value that this way leads to.
    pub fn followed_by(mut self, rest: &Self) -> Self {
        self.steps.extend(&rest.steps);
        self
    }
}

/// A way, and the code that it is for.
#[derive(Clone, PartialEq)]
pub struct Locator {
    /// The code in which the way is valid.
    pub addresses: Range<u64>,
    /// The code in which the way may be valid. A pinned value never moves, so one in a slot of the
    /// frame is still there while the thread parks, when the variable has mostly ended.
    pub possible_addresses: Range<u64>,
    pub way: Way,
}

impl Locator {
    pub fn evaluate(&self, memory: &dyn Memory, frame: &NativeFrame) -> Option<u64> {
        if !self.possible_addresses.contains(&frame.address.0) {
            return None;
        }
        let start = frame.registers.get(self.way.register)?;
        let mut steps = self.way.steps.iter();
        steps.try_fold(start, |value, step| match step {
            Step::Add(amount) => Some(value.wrapping_add_signed(*amount)),
            Step::Load => memory.word(value),
        })
    }
}

/// A way to a future of one type.
pub struct PinnedVariable {
    pub future: TypeKey,
    pub locator: Locator,
}

/// A block or an inlined function that the search is inside.
struct Block {
    depth: isize,
    ranges: Vec<Range<u64>>,
}

/// The search through one real function.
struct Search<'c, 'a> {
    catalog: &'c Catalog<'c, 'a>,
    function: Die,
    unit: UnitRef<'c, 'a>,
    frame_base: u8,
    /// The function itself, and then the blocks around the current entry.
    blocks: Vec<Block>,
    types: FxHashMap<Die, Option<Unwrapped>>,
    found: Vec<PinnedVariable>,
}

/// Returns the ways to each pinned value that `function` has a variable for.
pub fn pinned_variables(catalog: &Catalog, function: Die) -> Option<Vec<PinnedVariable>> {
    let unit = catalog.unit(function.unit)?;
    let frame_base = catalog
        .entry(function)?
        .attr_value(gimli::DW_AT_frame_base)?;
    let mut operations = frame_base.exprloc_value()?.operations(unit.encoding());
    let Operation::Register { register } = operations.next().ok()?? else {
        return None;
    };
    let mut search = Search {
        catalog,
        function,
        unit,
        frame_base: register.0.try_into().ok()?,
        blocks: vec![Block {
            depth: 0,
            ranges: catalog.code_of(function)?.ranges,
        }],
        types: FxHashMap::default(),
        found: Vec::new(),
    };
    catalog.visit_inside(function, |entry, depth| {
        search.visit(entry, depth);
        true
    });
    Some(search.found)
}

impl<'a> Search<'_, 'a> {
    fn visit(&mut self, entry: &Entry<'a>, depth: isize) {
        self.blocks.retain(|block| block.depth < depth);
        match entry.tag() {
            gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                let code = self.catalog.code_of(Die {
                    unit: self.function.unit,
                    offset: entry.offset(),
                });
                let ranges = code.map(|code| code.ranges).unwrap_or_default();
                self.blocks.push(Block { depth, ranges });
            }
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                self.add_variable(entry);
            }
            _ => {}
        }
    }

    fn add_variable(&mut self, entry: &Entry<'a>) -> Option<()> {
        let location = entry.attr_value(gimli::DW_AT_location)?;
        let of_type = self.type_of(entry)?;
        let catalog = self.catalog;
        let known = self.types.entry(of_type);
        let pinned = (*known.or_insert_with(|| Unwrapped::new(catalog, of_type)))?;
        if !pinned.is_pinned || pinned.pointers == 0 {
            return None;
        }
        if let AttributeValue::Exprloc(expression) = location {
            for addresses in self.blocks.last()?.ranges.clone() {
                self.add_location(pinned, expression, addresses);
            }
            return Some(());
        }
        let mut list = self.unit.attr_locations(location).ok()??;
        while let Some(item) = list.next().ok()? {
            self.add_location(pinned, item.data, item.range.begin..item.range.end);
        }
        Some(())
    }

    fn type_of(&self, entry: &Entry<'a>) -> Option<Die> {
        let catalog = self.catalog;
        let unit = self.function.unit;
        match catalog.reference(unit, entry, gimli::DW_AT_abstract_origin) {
            Some(origin) => {
                catalog.reference(origin.unit, &catalog.entry(origin)?, gimli::DW_AT_type)
            }
            None => catalog.reference(unit, entry, gimli::DW_AT_type),
        }
    }

    fn add_location(
        &mut self,
        pinned: Unwrapped,
        expression: Expression<Reader<'a>>,
        addresses: Range<u64>,
    ) -> Option<()> {
        let mut locator = self.value_of(expression, addresses)?;
        if locator.way.register == self.frame_base && !locator.way.steps.contains(&Step::Load) {
            locator.possible_addresses = self.blocks.first()?.ranges.first()?.clone();
        }
        for _ in 1..pinned.pointers {
            locator.way.steps.push(Step::Load);
        }
        self.found.push(PinnedVariable {
            future: pinned.key,
            locator,
        });
        Some(())
    }

    /// Translates a variable's location into the way to its value.
    fn value_of(
        &self,
        expression: Expression<Reader<'a>>,
        addresses: Range<u64>,
    ) -> Option<Locator> {
        let mut operations = expression.operations(self.unit.encoding());
        let mut steps = Vec::new();
        let mut is_in_memory = true;
        let register = match operations.next().ok()?? {
            Operation::Register { register } => {
                is_in_memory = false;
                register.0
            }
            Operation::RegisterOffset {
                register, offset, ..
            } => {
                steps.push(Step::Add(offset));
                register.0
            }
            Operation::FrameOffset { offset } => {
                steps.push(Step::Add(offset));
                self.frame_base.into()
            }
            _ => return None,
        };
        while let Some(operation) = operations.next().ok()? {
            match operation {
                Operation::PlusConstant { value } => steps.push(Step::Add(value as i64)),
                Operation::Deref { size: 8, .. } => steps.push(Step::Load),
                Operation::StackValue => is_in_memory = false,
                _ => return None,
            }
        }
        if is_in_memory {
            steps.push(Step::Load);
        }
        Some(Locator {
            possible_addresses: addresses.clone(),
            addresses,
            way: Way {
                register: register.try_into().ok()?,
                steps,
            },
        })
    }
}
