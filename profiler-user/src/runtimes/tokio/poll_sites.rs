//! Finds a root, which is the future that is given to `block_on`, through the machine code that polls it.
//!
//! Optimised debuginfo mostly has no location for the future in the loop of `block_on`. That loop
//! either passes the future's address to a function, or has the future's code inlined, which then
//! starts by reading the coroutine's state.

use super::{
    catalog::{Catalog, Die, Scope},
    functions::Functions,
    locations::{Way, pinned_variables},
    names,
    types::{Tag, TypeKey},
};
use crate::{
    code::origins::{ARGUMENT_REGISTERS, DirectCall, FunctionCode},
    elf::{ElfAddr, ElfFile},
};
use std::ops::Range;

/// The function that polls a root which is a coroutine.
pub struct Body {
    future: TypeKey,
    module: String,
    name: String,
    tag: Tag,
}

impl Body {
    /// Returns `None` unless the type is a coroutine whose state is one byte.
    pub fn of(catalog: &Catalog, future: Die) -> Option<Self> {
        let found = catalog.read_type(future)?;
        Some(Self {
            future: catalog.type_key(future)?,
            module: catalog.module_of(future),
            name: names::body_of(found.name),
            tag: found
                .tag
                .filter(|tag| tag.size == 1 && found.is_coroutine())?,
        })
    }

    fn is<'a>(&self, catalog: &Catalog<'_, 'a>, scope: &Scope<'a>) -> bool {
        catalog.name_of(scope).starts_with(&self.name)
            && catalog.module_of(catalog.declaration(scope).die) == self.module
    }
}

/// An instruction that uses the address of a pinned future.
pub struct PollSite {
    pub future: TypeKey,
    pub addresses: Range<u64>,
    /// Whether the instruction polls the future, and does not hand it on to another `block_on`.
    pub is_poll: bool,
    /// How to compute the future's address from the frame.
    pub way: Way,
    /// Whether the code leaves no doubt that the way is valid all through the loop around the poll.
    pub is_certain: bool,
}

pub struct Finder<'f, 'c, 'a> {
    pub program: &'f ElfFile,
    pub functions: &'f Functions<'c, 'a>,
    pub bodies: &'f [Body],
}

impl<'a> Finder<'_, '_, 'a> {
    /// Returns the sites in one function that is not inlined, including the code that is inlined into it.
    pub fn sites_in(&self, function: &Scope<'a>) -> Option<Vec<PollSite>> {
        let addresses = self.functions.around(function.start?)?;
        let code = self.program.function_code(&addresses)?;
        let mut sites = Vec::new();
        for call in code.direct_calls() {
            if let Some(callee) = self.functions.scope_at(call.target) {
                let site = self.call_of_body(&code, &call, callee);
                sites.extend(site.or_else(|| self.call_with_pin(&code, &call, callee)));
            }
        }
        for scope in self.functions.catalog.inlined_into(function) {
            sites.extend(self.inlined_body(&code, scope));
        }
        Some(sites)
    }

    fn body_in(&self, scope: &Scope<'a>) -> Option<&Body> {
        let catalog = self.functions.catalog;
        self.bodies.iter().find(|body| body.is(catalog, scope))
    }

    fn call_of_body(
        &self,
        code: &FunctionCode,
        call: &DirectCall,
        callee: &Scope<'a>,
    ) -> Option<PollSite> {
        let body = self.body_in(callee)?;
        let position = self
            .program
            .register_of_first_parameter(ElfAddr(call.target), body.tag.offset)?;
        let traced = code.argument(call, position as usize)?;
        Some(PollSite {
            future: body.future,
            addresses: call.addresses.clone(),
            is_poll: true,
            way: Way::to(traced.origin),
            is_certain: traced.is_complete && !traced.origin.is_loaded,
        })
    }

    /// Reads a call of a `poll` or a `block_on`, whose debuginfo tells which register holds the future's address.
    fn call_with_pin(
        &self,
        code: &FunctionCode,
        call: &DirectCall,
        callee: &Scope<'a>,
    ) -> Option<PollSite> {
        let catalog = self.functions.catalog;
        let name = catalog.name_of(callee).text().split('<').next()?;
        if !["poll", "block_on"].contains(&name) {
            return None;
        }
        let variables = pinned_variables(catalog, callee.die)?;
        let mut locators = variables.iter();
        let parameter = locators.find(|found| found.locator.addresses.contains(&call.target))?;
        let from_entry = &parameter.locator.way;
        let mut registers = ARGUMENT_REGISTERS.iter();
        let position = registers.position(|&register| register == from_entry.register)?;
        let traced = code.argument(call, position)?;
        Some(PollSite {
            future: parameter.future,
            addresses: call.addresses.clone(),
            is_poll: name == "poll",
            way: Way::to(traced.origin).followed_by(from_entry),
            is_certain: traced.is_complete && !traced.origin.is_loaded,
        })
    }

    fn inlined_body(&self, code: &FunctionCode, scope: &Scope<'a>) -> Option<PollSite> {
        let body = self.body_in(scope)?;
        let ranges = self.functions.catalog.code_of(scope.die)?.ranges;
        let read = code.first_byte_read(&ranges)?;
        let traced = read.pointer;
        let distance = read.displacement.wrapping_sub_unsigned(body.tag.offset);
        Some(PollSite {
            future: body.future,
            addresses: read.address..read.address.saturating_add(1),
            is_poll: true,
            way: Way::to(traced.origin).plus(distance),
            is_certain: traced.is_complete && !traced.origin.is_loaded,
        })
    }
}
