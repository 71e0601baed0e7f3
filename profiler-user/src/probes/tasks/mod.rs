//! The calls that belong to a task, and not to the thread that happens to run them.
//!
//! `go` recognises the code of goroutines. `futures` prepares the body of a Rust async function,
//! with what `future_type` reads from the debuginfo.

mod future_type;
pub mod futures;
pub mod go;

use super::{Catalog, body::Body};
use crate::symbolize::dwarf::{DebugInfo, UnitRef};
use futures::Future;

/// What the calls in a body belong to.
pub enum Owner {
    Thread,
    Goroutine,
    Future(Future),
}

/// Sets the [`Owner`] of each body of one function.
pub fn assign_owners(catalog: &Catalog, bodies: &mut [Body]) {
    go::mark_bodies(catalog, bodies);
    futures::mark_bodies(catalog, bodies);
}

/// Calls `read` with the unit that has the entries of `body`.
fn with_entries<T>(
    catalog: &Catalog,
    body: &Body,
    read: impl for<'b> FnOnce(&DebugInfo<'b>, UnitRef<'_, 'b>) -> Option<T>,
) -> Option<T> {
    let info = catalog.info;
    let unit = info.tolerate(info.unit_at(body.unit.offset))?;
    info.with_entries(unit.unit_ref(&info.dwarf), read)
}
