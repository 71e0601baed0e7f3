//! The call tree of all runs, with a node for each inlined frame too.

use super::column::Column;
use indexmap::IndexSet;
use lineheat_analysis::query::{AttributedSample, Focus, Site};
use lineheat_model::profile::{
    Frame, Id, Location, ModuleId, ModuleKind, Profile, StackId, Truncation,
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

/// The names of the frames that stand for missing callers. The first four are in the order of [`Cut`].
pub const STAND_INS: [&str; 5] = [
    "[cut: deeper than the stack copy]",
    "[cut: no unwind information]",
    "[cut: unreadable page]",
    "[cut: another stack]",
    "[callers left out of this page]",
];
const LEFT_OUT: usize = 4;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Shown {
    Frame(ModuleId, Frame),
    /// An index into [`STAND_INS`].
    StandIn(usize),
}

pub type Node = u32;

pub struct Tree<'a> {
    profile: &'a Profile,
    frames: IndexSet<Shown, FxBuildHasher>,
    /// Each one's parent and frame. A parent comes before its children.
    nodes: IndexSet<(Option<Node>, u32), FxBuildHasher>,
    stacks: FxHashMap<(StackId, Option<Truncation>), Node>,
}

#[derive(Serialize)]
pub struct Columns {
    frames: Frames,
    nodes: Nodes,
}

#[derive(Serialize)]
struct Frames {
    module: Column,
    name: Column,
    file: Column,
    line: Column,
}

/// In preorder, so that a node is followed by all that is under it.
#[derive(Serialize)]
struct Nodes {
    /// With the node itself.
    size: Column,
    frame: Column,
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            frames: IndexSet::default(),
            nodes: IndexSet::default(),
            stacks: FxHashMap::default(),
        }
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    fn child(&mut self, parent: Option<Node>, shown: Shown) -> Node {
        self.nodes
            .insert_full((parent, self.frames.insert_full(shown).0 as u32))
            .0 as Node
    }

    /// `sites` come innermost first.
    fn under(&mut self, root: Option<usize>, sites: Vec<Site>) -> Option<Node> {
        let frames = sites
            .into_iter()
            .map(|site| Shown::Frame(site.module, site.frame));
        frames
            .chain(root.map(Shown::StandIn))
            .rev()
            .fold(None, |parent, shown| Some(self.child(parent, shown)))
    }

    pub fn stack(&mut self, stack: StackId, truncation: Option<Truncation>) -> Option<Node> {
        let profile = self.profile;
        let new = Vec::from_iter(
            profile
                .nodes(stack)
                .take_while(|&id| !self.stacks.contains_key(&(id, truncation))),
        );
        let mut node = match new
            .last()
            .map_or(Some(stack), |&outermost| profile.stacks[outermost].caller)
        {
            Some(known) => Some(self.stacks[&(known, truncation)]),
            None => {
                truncation.map(|truncation| self.child(None, Shown::StandIn(truncation as usize)))
            }
        };
        for id in new.into_iter().rev() {
            let Location { module, frames, .. } = &profile.locations[profile.stacks[id].location];
            node = frames.iter().rev().fold(node, |parent, &frame| {
                Some(self.child(parent, Shown::Frame(*module, frame)))
            });
            self.stacks
                .extend(node.map(|node| ((id, truncation), node)));
        }
        node
    }

    /// The node of the frame that pays before any focus, or of the kernel's frames under that.
    pub fn sample(
        &mut self,
        &AttributedSample {
            frames,
            in_kernel,
            truncation,
            ..
        }: &AttributedSample,
    ) -> Option<Node> {
        let profile = self.profile;
        if !frames.has_callers {
            return self.under(
                truncation.map(|truncation| truncation as usize),
                frames.sites(profile).collect(),
            );
        }
        let kind = |id: StackId| {
            profile.modules[profile.locations[profile.stacks[id].location].module].kind
        };
        let entered_from = |whole| {
            profile
                .nodes(whole)
                .find(|&id| kind(id) != ModuleKind::Kernel)
        };
        let stack = in_kernel
            .filter(|&whole| frames.inlined == 0 && entered_from(whole) == Some(frames.stack));
        let innermost = self.stack(stack.unwrap_or(frames.stack), truncation)?;
        (0..frames.inlined).try_fold(innermost, |node, _| self.nodes[node as usize].0)
    }

    /// A node for which the same lines pay as for `sites`, with or without the focus, but that has no callers.
    pub fn payers_alone(
        &mut self,
        focus: &Focus,
        sites: impl Iterator<Item = Site>,
    ) -> Option<Node> {
        let profile = self.profile;
        let mut sites =
            sites.skip_while(|site| profile.modules[site.module].kind == ModuleKind::Kernel);
        let mut kept = Vec::from_iter(sites.next());
        if !kept.iter().any(|&site| focus.holds_site(site)) {
            kept.extend(sites.find(|&site| focus.holds_site(site)));
        }
        self.under(Some(LEFT_OUT), kept)
    }

    /// Also returns where each node is in the columns.
    pub fn finish(self) -> (Columns, Vec<usize>) {
        let parent = |node: usize| self.nodes[node].0.map(|parent| parent as usize);
        let mut sizes = vec![1; self.nodes.len()];
        for node in (0..sizes.len()).rev() {
            parent(node)
                .into_iter()
                .for_each(|parent| sizes[parent] += sizes[node]);
        }
        // Where each node's next child goes, and the next root.
        let mut free = Vec::<usize>::with_capacity(sizes.len());
        let mut free_for_root = 0;
        let mut places = Vec::with_capacity(sizes.len());
        let mut order = vec![0; sizes.len()];
        for (node, size) in sizes.iter().enumerate() {
            let next = parent(node).map_or(&mut free_for_root, |parent| &mut free[parent]);
            let place = std::mem::replace(next, *next + size);
            free.push(place + 1);
            places.push(place);
            order[place] = node;
        }
        let nodes = Nodes {
            size: order.iter().map(|&node| sizes[node] as u64).collect(),
            frame: order
                .iter()
                .map(|&node| self.nodes[node].1.into())
                .collect(),
        };
        let described = self.frames.iter().map(|&shown| match shown {
            Shown::Frame(module, frame) => {
                (Some(module.index()), frame.function.map(Id::index), frame)
            }
            Shown::StandIn(index) => (
                None,
                Some(self.profile.functions.len() + index),
                Frame::default(),
            ),
        });
        let frames = Frames {
            module: Column::of_indices(described.clone().map(|(module, ..)| module)),
            name: Column::of_indices(described.clone().map(|(_, name, _)| name)),
            file: Column::of_indices(
                described
                    .clone()
                    .map(|(.., frame)| frame.file.map(Id::index)),
            ),
            line: described.map(|(.., frame)| frame.line.into()).collect(),
        };
        (Columns { frames, nodes }, places)
    }
}
