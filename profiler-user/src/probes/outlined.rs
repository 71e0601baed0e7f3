//! Cold code that LLVM's hot/cold splitting moved into a function of its own.

use super::{
    body::{Body, Place},
    catalog::{Function, Instance, Role},
};
use crate::code::Transfer;
use rustc_hash::FxHashSet;

/// Makes the outlined code among `bodies` count as lines of `function`, and only once.
pub fn join(function: &Function, bodies: &mut Vec<Result<Body, &Instance>>) {
    let is_outlined = |body: &Body| {
        let host = &*body.instance().function;
        body.is_wanted_itself
            && matches!(host.role, Role::OutlinedFrom(_))
            && host.role != function.role
    };
    let entries = FxHashSet::from_iter(
        bodies
            .iter()
            .flatten()
            .filter(|body| is_outlined(body))
            .map(Body::entry_address),
    );
    let mut called = FxHashSet::default();
    for body in bodies.iter_mut().flatten() {
        for index in 0..body.instructions.len() {
            let transfer = body.instructions[index].transfer;
            let Some(entry) = callee(transfer).filter(|callee| entries.contains(callee)) else {
                continue;
            };
            called.insert(entry);
            // A conditional tail call is also the test of an `if`, and keeps that line.
            if !matches!(transfer, Transfer::Branch(_)) {
                disown_call(body, index);
            }
        }
    }
    // Outlined code has only a name to tell its owner, and an overload or a static function can share that name.
    bodies.retain(|body| {
        !body
            .as_ref()
            .is_ok_and(|body| is_outlined(body) && !called.contains(&body.entry_address()))
    });
}

fn callee(transfer: Transfer) -> Option<u64> {
    match transfer {
        Transfer::Call(target) => target,
        other => other.target(),
    }
}

/// The call and its arguments bear the first outlined line, which has its count and its time in the outlined code.
fn disown_call(body: &mut Body, call: usize) {
    let place = std::mem::replace(&mut body.places[call], Place::Outside);
    for index in (0..call).rev() {
        if body.places[index] != place || body.instructions[index].transfer != Transfer::Next {
            break;
        }
        body.places[index] = Place::Nowhere;
    }
}
