//! Finds the future that a thread gave to `block_on`. That future is no task: it lives in a frame of
//! the thread's stack, or in a box if it is large.
//!
//! The future's place comes from the machine code that polls it, or from a variable in the debuginfo.
//! Only if neither gives it are the frames scanned for a value that looks like the future.

use super::{
    builder::ShapeBuilder,
    catalog::{Catalog, Die, Scope},
    functions::{Function, Functions, Purpose},
    locations::{Locator, Unwrapped, pinned_variables},
    names,
    poll_sites::{Body, Finder, PollSite},
    shape::{ShapeId, Shapes},
    types::TypeKey,
    walk::{Progress, walk},
};
use crate::{
    elf::{ElfAddr, ElfFile},
    runtimes::{Image, NativeFrame, TaskHandle},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeSet, ops::Range};

/// No more of a frame than this is searched for a future.
const MAX_SCANNED_BYTES: u64 = 256 << 10;
/// A future that can be suspended holds pointers, and is aligned for them.
const ALIGNMENT: usize = 8;
/// The current-thread runtime wraps the root in a closure of this module while it waits for its core.
const WRAPPER_MODULE: &str = "PollFn<tokio::runtime::scheduler::current_thread::";

/// One type of future that is given to `block_on`.
pub struct Root {
    /// The address of some code of `block_on` for this type.
    pub entry: ElfAddr,
    pub type_name: String,
    /// The shape is `None` if the debuginfo has no types.
    pub shape: Option<ShapeId>,
    future: Option<Die>,
    alignment: u64,
    is_boxed: bool,
    locators: Vec<Locator>,
}

/// Some code of one of the functions that are called `block_on`.
struct Site {
    addresses: Range<u64>,
    /// An index into [`Roots::all`].
    root: usize,
    /// The entry of the copy of the function. A copy has one site for each range of its code.
    copy: Option<Die>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Type(TypeKey),
    Name(String),
}

#[derive(Default)]
pub struct Roots {
    pub all: Vec<Root>,
    /// An inlined function comes before the one that it is inlined into.
    sites: Vec<Site>,
}

impl Roots {
    pub fn new(program: &ElfFile, functions: &Functions, shapes: &mut ShapeBuilder) -> Self {
        let catalog = functions.catalog;
        let mut copies: Vec<_> = functions.with(Purpose::BlockOn).collect();
        copies.sort_by_key(|copy| Reverse(copy.scope.map(|scope| scope.die.offset)));
        let mut roots = Self::default();
        let mut numbers = FxHashMap::default();
        for copy in &copies {
            roots.add_copy(functions, shapes, &mut numbers, copy);
        }
        let futures = roots.all.iter().filter_map(|root| root.future);
        let bodies: Vec<_> = futures
            .filter_map(|future| Body::of(catalog, future))
            .collect();
        let finder = Finder {
            program,
            functions,
            bodies: &bodies,
        };
        for function in functions_with_roots(functions, &copies).into_values() {
            for variable in pinned_variables(catalog, function.die).unwrap_or_default() {
                if let Some(&root) = numbers.get(&Identity::Type(variable.future)) {
                    roots.all[root].locators.push(variable.locator);
                }
            }
            for site in finder.sites_in(function).unwrap_or_default() {
                if let Some(&root) = numbers.get(&Identity::Type(site.future)) {
                    roots.add_poll_site(root, &site);
                }
            }
        }
        roots
    }

    /// A poll tells where the future is all through the innermost `block_on` around the poll, which
    /// also parks the thread. An outer one may have another place for each kind of runtime.
    fn add_poll_site(&mut self, root: usize, poll: &PollSite) {
        let mut sites = self.sites.iter();
        let around = sites.find(|site| site.addresses.contains(&poll.addresses.start));
        let ranges = match around {
            Some(around) if poll.is_poll && around.root == root => {
                let of_copy = self.sites.iter().filter(|site| site.copy == around.copy);
                of_copy.map(|site| site.addresses.clone()).collect()
            }
            _ => vec![poll.addresses.clone()],
        };
        for range in ranges {
            self.all[root].locators.push(Locator {
                addresses: if poll.is_certain { range.clone() } else { 0..0 },
                possible_addresses: range,
                way: poll.way.clone(),
            });
        }
    }

    /// Adds one copy of a `block_on`. `numbers` has the index of each root that is known so far.
    fn add_copy<'a>(
        &mut self,
        functions: &Functions<'_, 'a>,
        shapes: &mut ShapeBuilder,
        numbers: &mut FxHashMap<Identity, usize>,
        copy: &Function<'_, 'a>,
    ) {
        let type_name = functions.generic_arguments(copy.scope);
        let Some(type_name) = type_name.filter(|name| !name.contains(WRAPPER_MODULE)) else {
            return;
        };
        let future = copy
            .scope
            .and_then(|scope| future_of(functions.catalog, scope));
        let identity = match future {
            Some(future) => Identity::Type(future.key),
            None => Identity::Name(names::future_name(type_name)),
        };
        let root = *numbers.entry(identity).or_insert(self.all.len());
        if root == self.all.len() {
            self.all.push(Root {
                entry: self.unused_address(copy),
                type_name: type_name.to_owned(),
                shape: future.map(|future| shapes.shape_of(future.inner)),
                future: future.map(|future| future.inner),
                alignment: future
                    .and_then(|future| alignment_of(functions.catalog, future.inner))
                    .unwrap_or(1),
                is_boxed: false,
                locators: Vec::new(),
            });
        }
        self.all[root].is_boxed |= type_name.starts_with("core::pin::Pin<alloc::boxed::Box<")
            && future.is_some_and(|future| future.pointers > 0);
        for addresses in copy.ranges.iter().cloned() {
            self.sites.push(Site {
                addresses,
                root,
                copy: copy.scope.map(|scope| scope.die),
            });
        }
    }

    /// Returns an address in `copy` that is no other root's entry. Inlined copies can start together.
    fn unused_address(&self, copy: &Function) -> ElfAddr {
        let mut addresses = copy.ranges.iter().cloned().flatten().map(ElfAddr);
        let unused = addresses.find(|&address| self.all.iter().all(|root| root.entry != address));
        unused.unwrap_or(ElfAddr(copy.start()))
    }

    pub fn find(
        &self,
        shapes: &Shapes,
        image: &Image,
        stack: &[NativeFrame],
    ) -> Option<TaskHandle> {
        let number = stack.iter().find_map(|frame| self.at(frame).next())?;
        let root = &self.all[number];
        let is_block_on = |frame: &&NativeFrame| self.at(frame).any(|other| other == number);
        let frames: Vec<_> = stack.iter().filter(is_block_on).collect();
        let address = match root.shape {
            Some(shape) => {
                let mut places = root.certain_places(shapes, shape, image, stack);
                if places.is_empty() {
                    places = root.possible_places(shapes, shape, image, stack);
                }
                // If the known place holds no future yet, or no longer does, no other place has one.
                if places.is_empty() && !root.has_known_place(image, stack) {
                    places = root.scan(shapes, shape, image, &frames);
                }
                // A wrong root would put waits on wrong lines, which is worse than having no root.
                places.pop_first().filter(|_| places.is_empty())?
            }
            None => frames.last()?.frame_end,
        };
        Some(TaskHandle {
            address,
            id: 0,
            entry: root.entry,
        })
    }

    /// Returns the roots whose `block_on` a frame is in, innermost first.
    fn at(&self, frame: &NativeFrame) -> impl Iterator<Item = usize> {
        let sites = self.sites.iter();
        let around = sites.filter(|site| site.addresses.contains(&frame.address.0));
        around.map(|site| site.root)
    }
}

impl Root {
    /// Whether the future is async code from outside tokio. tokio's blocking calls have roots too.
    pub fn is_async(&self) -> bool {
        names::first_coroutine(&self.type_name).is_some_and(|path| !path.starts_with("tokio::"))
    }

    fn has_known_place(&self, image: &Image, stack: &[NativeFrame]) -> bool {
        stack.iter().any(|frame| {
            self.locators.iter().any(|locator| {
                locator.addresses.contains(&frame.address.0)
                    && locator.evaluate(image.memory, frame).is_some()
            })
        })
    }

    /// Returns the places that are given by the innermost frame which has valid locators.
    fn certain_places(
        &self,
        shapes: &Shapes,
        shape: ShapeId,
        image: &Image,
        stack: &[NativeFrame],
    ) -> BTreeSet<u64> {
        let mut places = BTreeSet::new();
        for frame in stack {
            for locator in &self.locators {
                if locator.addresses.contains(&frame.address.0)
                    && let Some(address) = locator.evaluate(image.memory, frame)
                    && address.is_multiple_of(self.alignment)
                    && let Some(progress) = walk(shapes, image, shape, address)
                    && progress != Progress::Nothing
                {
                    places.insert(address);
                }
            }
            if !places.is_empty() {
                break;
            }
        }
        places
    }

    /// Returns the places that some locator may give, and that hold a suspended future. A function
    /// may have a slot for each kind of runtime, and the unused one holds anything.
    fn possible_places(
        &self,
        shapes: &Shapes,
        shape: ShapeId,
        image: &Image,
        stack: &[NativeFrame],
    ) -> BTreeSet<u64> {
        let mut places = BTreeSet::new();
        for frame in stack {
            let locators = self.locators.iter();
            places.extend(locators.filter_map(|locator| locator.evaluate(image.memory, frame)));
        }
        places.retain(|&address| is_suspended(shapes, shape, image, address));
        places
    }

    /// Returns the places in `frames` that hold a suspended future, or that a boxed one is at. Stale
    /// bytes often pass for a future with many states, so there may be several.
    fn scan(
        &self,
        shapes: &Shapes,
        shape: ShapeId,
        image: &Image,
        frames: &[&NativeFrame],
    ) -> BTreeSet<u64> {
        let mut slots = BTreeSet::new();
        let mut pointed_to = BTreeSet::new();
        for frame in frames {
            let start = frame.registers.sp();
            let end = frame.frame_end.min(start.saturating_add(MAX_SCANNED_BYTES));
            slots.extend((start..end).step_by(ALIGNMENT));
            pointed_to.extend((0..=u8::MAX).filter_map(|number| frame.registers.get(number)));
        }
        pointed_to.extend(slots.iter().filter_map(|&slot| image.memory.word(slot)));
        let mut places = if self.is_boxed { pointed_to } else { slots };
        places.retain(|&address| is_suspended(shapes, shape, image, address));
        places
    }
}

fn is_suspended(shapes: &Shapes, shape: ShapeId, image: &Image, address: u64) -> bool {
    match walk(shapes, image, shape, address) {
        Some(Progress::Pending(wait)) => wait.is_convincing(image.memory),
        _ => false,
    }
}

fn alignment_of(catalog: &Catalog, of_type: Die) -> Option<u64> {
    let entry = catalog.entry(of_type)?;
    entry.attr_value(gimli::DW_AT_alignment)?.udata_value()
}

/// Returns the type that a copy of `block_on` polls.
fn future_of<'a>(catalog: &Catalog<'_, 'a>, scope: &Scope<'a>) -> Option<Unwrapped> {
    let declaration = catalog.declaration(scope).die;
    let mut future = None;
    catalog.visit_inside(declaration, |entry, depth| {
        if depth == 1 && entry.tag() == gimli::DW_TAG_template_type_parameter {
            future = catalog.reference(declaration.unit, entry, gimli::DW_AT_type);
        }
        future.is_none()
    });
    Unwrapped::new(catalog, future?)
}

/// Returns the real functions that may have a pointer to a root: those that hold a `block_on`, and
/// those that are generic over one of its closures.
fn functions_with_roots<'c, 'a>(
    functions: &Functions<'c, 'a>,
    copies: &[&Function],
) -> FxHashMap<Die, &'c Scope<'a>> {
    let catalog = functions.catalog;
    let generic = catalog.scopes().filter(|scope| {
        scope.start.is_some()
            && catalog
                .name_of(scope)
                .text()
                .contains("::block_on::{closure")
    });
    let mut found: FxHashMap<_, _> = generic.map(|scope| (scope.die, scope)).collect();
    for copy in copies {
        if let Some(function) = functions.around(copy.start())
            && let Some(scope) = functions.scope_at(function.start)
        {
            found.insert(scope.die, scope);
        }
    }
    found
}
