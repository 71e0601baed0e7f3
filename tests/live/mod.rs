//! Where people work: in an editor, in a terminal that stays open, and on servers.

mod editor;
mod serve;
mod top;

use crate::support::Sandbox;

/// `a.c:LINE`, where `a.c` spends its time.
fn hot_place(sandbox: &Sandbox) -> String {
    format!("a.c:{}", sandbox.line_of("a.c", "hot line"))
}
