//! Cold code that LLVM's hot/cold splitting moved into a function of its own.

use super::{
    blocks::destination,
    body::{Body, LineInfo},
    catalog::{Instance, Role, SourceFunction},
};
use crate::code::Transfer;
use rustc_hash::FxHashSet;

/// Makes the outlined code among `bodies` count as lines of `function`, and keeps the calls of that
/// code from counting those lines a second time.
pub fn join(function: &SourceFunction, bodies: &mut Vec<Result<Body, &Instance>>) {
    let is_outlined = |body: &Body| {
        let host = &*body.instance().function;
        body.is_out_of_line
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
            let Some(entry) = destination(transfer).filter(|callee| entries.contains(callee))
            else {
                continue;
            };
            called.insert(entry);
            // A conditional tail call is also the test of an `if`, and keeps that line.
            if !matches!(transfer, Transfer::Branch(_)) {
                clear_line_of_call(body, index);
            }
        }
    }
    // Outlined code was matched to the function by name alone, which an overload or a static
    // function can share. So only code that one of the function's bodies calls is kept.
    bodies.retain(|found| match found {
        Ok(body) if is_outlined(body) => called.contains(&body.entry_address()),
        _ => true,
    });
}

/// Clears the line of a call of outlined code, and of the instructions that set up its arguments.
/// LLVM gives them the first outlined line, which is counted and timed in the outlined code.
fn clear_line_of_call(body: &mut Body, call: usize) {
    let info = std::mem::replace(&mut body.line_info[call], LineInfo::Host);
    for index in (0..call).rev() {
        if body.line_info[index] != info || body.instructions[index].transfer != Transfer::Next {
            break;
        }
        body.line_info[index] = LineInfo::Missing;
    }
}
