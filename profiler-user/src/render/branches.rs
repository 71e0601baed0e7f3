//! Drawing the branches of a call tree in text.

use lineheat_analysis::query::call_tree::{NodeId, RankedTree};
use std::hash::Hash;

/// Returns the nodes under `root` in the order of their rows, each after the branches that are drawn before its label.
pub fn under<F: Copy + Hash + Ord>(tree: &RankedTree<F>, root: NodeId) -> Vec<(String, NodeId)> {
    let mut rows = Vec::new();
    add_children(&mut rows, tree, root, "");
    rows
}

fn add_children<F: Copy + Hash + Ord>(
    rows: &mut Vec<(String, NodeId)>,
    tree: &RankedTree<F>,
    parent: NodeId,
    indent: &str,
) {
    // The children of a root always branch, so that only the roots stand at the left edge.
    let is_under_root = indent.is_empty();
    let children = tree.children(parent);
    for (index, &child) in children.iter().enumerate() {
        let (branch, continuation) = if index + 1 != children.len() {
            ("├ ", "│ ")
        } else if children.len() == 1 && !is_under_root {
            // An only child stands straight under its parent, so that a long chain stays narrow.
            ("", "")
        } else {
            ("└ ", "  ")
        };
        rows.push((format!("{indent}{branch}"), child));
        add_children(rows, tree, child, &format!("{indent}{continuation}"));
    }
}
