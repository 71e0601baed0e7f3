//! A tree of call paths, in which paths with a common start share their nodes.
//!
//! The tree only knows the shape of the paths. Each user chooses what identifies a frame, and keeps its own figures
//! in a [`Table`] by [`NodeId`]. Paths that start at the entry point give a top-down tree, and paths that start at
//! the leaf give a tree of callers.

use indexmap::IndexSet;
use lineheat_model::profile::{Id, Table};
use rustc_hash::FxBuildHasher;
use std::{cmp::Reverse, hash::Hash, num::NonZeroU32};

/// A node of a [`CallTree`]. A parent always has a lower id than its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(NonZeroU32);

// The id holds the index plus one, so that an optional id takes no more room.
impl Id for NodeId {
    fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Node<F> {
    parent: Option<NodeId>,
    frame: F,
}

/// A tree of call paths, whose frames are of type `F`. It can have several roots.
pub struct CallTree<F> {
    nodes: IndexSet<Node<F>, FxBuildHasher>,
}

impl<F> Default for CallTree<F> {
    fn default() -> Self {
        Self {
            nodes: IndexSet::default(),
        }
    }
}

impl<F: Copy + Hash + Eq> CallTree<F> {
    /// Returns the child of `parent` for `frame`, and adds it if it is new. With no parent, the node is a root.
    pub fn insert(&mut self, parent: Option<NodeId>, frame: F) -> NodeId {
        let (index, _) = self.nodes.insert_full(Node { parent, frame });
        NodeId::new(index)
    }

    /// Adds a path under `parent`, and returns the node at its end. An empty path ends at `parent`.
    pub fn insert_path(
        &mut self,
        parent: Option<NodeId>,
        frames: impl IntoIterator<Item = F>,
    ) -> Option<NodeId> {
        let mut node = parent;
        for frame in frames {
            node = Some(self.insert(node, frame));
        }
        node
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// All nodes in the order in which they were added, so each comes after its parent.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<F> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    /// The frame that `node` stands for.
    pub fn frame(&self, node: NodeId) -> F {
        self.nodes[node.index()].frame
    }

    /// The parent of `node`, or `None` for a root.
    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        self.nodes[node.index()].parent
    }

    /// `node` itself, its parent, and so on up to its root.
    pub fn path_to_root(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.parent(node))
    }

    /// Returns each node's inclusive amount: the sum of the self amounts of the node and of all nodes under it.
    pub fn inclusive(
        &self,
        self_amounts: impl IntoIterator<Item = (NodeId, u64)>,
    ) -> Table<NodeId, u64> {
        let mut sums: Table<NodeId, u64> = self.nodes().map(|_| 0).collect();
        for (node, amount) in self_amounts {
            sums[node] += amount;
        }
        // Children have higher ids than their parent, so going backwards completes each sum before it is used.
        for node in self.nodes().rev() {
            if let Some(parent) = self.parent(node) {
                sums[parent] += sums[node];
            }
        }
        sums
    }

    /// Lays the tree out in preorder, with siblings in the order in which they were added.
    pub fn preorder(&self) -> Preorder {
        let subtree_sizes = self.inclusive(self.nodes().map(|node| (node, 1)));
        let mut nodes = vec![NodeId::new(0); self.node_count()];
        let mut positions = Table::default();
        let mut next_root_position = 0;
        let mut next_child_positions = Table::<NodeId, usize>::default();
        for node in self.nodes() {
            let next_position = match self.parent(node) {
                Some(parent) => &mut next_child_positions[parent],
                None => &mut next_root_position,
            };
            let position = *next_position;
            *next_position += subtree_sizes[node] as usize;
            nodes[position] = node;
            positions.push(position);
            next_child_positions.push(position + 1);
        }
        Preorder {
            nodes,
            positions,
            subtree_sizes,
        }
    }
}

/// A call tree with the inclusive amount of each node, and with siblings in order of those amounts.
pub struct RankedTree<F> {
    tree: CallTree<F>,
    inclusive: Table<NodeId, u64>,
    self_amounts: Table<NodeId, u64>,
    roots: Vec<NodeId>,
    children: Table<NodeId, Vec<NodeId>>,
}

impl<F: Copy + Hash + Ord> RankedTree<F> {
    /// Builds the tree of some paths, each of which comes with its amount.
    pub fn of(paths: impl IntoIterator<Item = (Vec<F>, u64)>) -> Self {
        let mut tree = CallTree::default();
        let mut path_ends = Vec::new();
        for (path, amount) in paths {
            path_ends.extend(tree.insert_path(None, path).map(|end| (end, amount)));
        }
        let inclusive = tree.inclusive(path_ends.iter().copied());
        let mut self_amounts = inclusive.map(|_| 0);
        for (node, amount) in path_ends {
            self_amounts[node] += amount;
        }

        let mut roots = Vec::new();
        let mut children = inclusive.map(|_| Vec::new());
        for node in tree.nodes() {
            match tree.parent(node) {
                Some(parent) => children[parent].push(node),
                None => roots.push(node),
            }
        }
        for siblings in children.iter_mut().chain([&mut roots]) {
            siblings.sort_by_key(|&node| (Reverse(inclusive[node]), tree.frame(node)));
        }
        Self {
            tree,
            inclusive,
            self_amounts,
            roots,
            children,
        }
    }

    /// Keeps at most `max_children` children of each node, and none with an inclusive amount below `min_amount`.
    pub fn prune(&mut self, max_children: usize, min_amount: u64) {
        for siblings in self.children.iter_mut().chain([&mut self.roots]) {
            siblings.truncate(max_children);
            siblings.retain(|&node| self.inclusive[node] >= min_amount);
        }
    }

    /// The roots, largest first.
    pub fn roots(&self) -> &[NodeId] {
        &self.roots
    }

    /// The children of `node`, largest first.
    pub fn children(&self, node: NodeId) -> &[NodeId] {
        &self.children[node]
    }

    /// The frame that `node` stands for.
    pub fn frame(&self, node: NodeId) -> F {
        self.tree.frame(node)
    }

    /// The amount of the paths that pass through `node` or end there.
    pub fn inclusive(&self, node: NodeId) -> u64 {
        self.inclusive[node]
    }

    /// The amount of the paths that end at `node`.
    pub fn self_amount(&self, node: NodeId) -> u64 {
        self.self_amounts[node]
    }

    /// The amount of all the roots together.
    pub fn total(&self) -> u64 {
        self.roots.iter().map(|&root| self.inclusive[root]).sum()
    }
}

/// The nodes of a tree, in an order in which each node is followed by all the nodes under it.
pub struct Preorder {
    /// The nodes in that order.
    pub nodes: Vec<NodeId>,
    /// Each node's index in `nodes`.
    pub positions: Table<NodeId, usize>,
    /// The number of nodes in each node's subtree, which includes the node itself.
    pub subtree_sizes: Table<NodeId, u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a tree with a frame for each letter, and the node at the end of each path.
    fn tree_of(paths: &[&str]) -> (CallTree<char>, Vec<NodeId>) {
        let mut tree = CallTree::default();
        let mut ends = Vec::new();
        for path in paths {
            ends.push(tree.insert_path(None, path.chars()).unwrap());
        }
        (tree, ends)
    }

    #[test]
    fn an_inclusive_amount_covers_the_whole_subtree() {
        let (tree, ends) = tree_of(&["abc", "abd", "ab", "a", "b"]);
        let inclusive = tree.inclusive(ends.iter().copied().zip([1, 2, 4, 8, 16]));
        let amounts: Vec<u64> = ends.iter().map(|&end| inclusive[end]).collect();
        assert_eq!(tree.node_count(), 5);
        assert_eq!(amounts, [1, 2, 7, 15, 16]);
    }

    #[test]
    fn in_preorder_a_subtree_is_contiguous() {
        let (tree, ends) = tree_of(&["ab", "x", "ac", "abd"]);
        let preorder = tree.preorder();
        let frames: String = preorder
            .nodes
            .iter()
            .map(|&node| tree.frame(node))
            .collect();
        assert_eq!(frames, "abdcx");
        assert_eq!(preorder.positions[ends[2]], 3);
        assert_eq!(preorder.subtree_sizes[ends[0]], 2);
    }
}
