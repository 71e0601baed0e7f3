//! The commands that keep running: `lsp`, `top` and `serve`.

mod editor;
mod serve;
mod top;

use crate::support::Sandbox;

/// Returns the `a.c:LINE` where `a.c` spends its time.
fn hot_place(sandbox: &Sandbox) -> String {
    format!("a.c:{}", sandbox.line_of("a.c", "hot line"))
}
