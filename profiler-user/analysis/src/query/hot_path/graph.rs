//! Summing the inclusive cost of each function, and the part of it that comes from each calling line.

use super::Code;
use crate::query::{AttributedSample, Focus, QueryEngine, Site, Tally};
use bstr::BString;
use lineheat_model::profile::{
    Frame, FunctionId, ModuleId, Profile, Table, flow::SourceLine, function::brief, library,
};
use rustc_hash::FxHashMap;

/// The search for a function's ancestors ends after this many.
const MAX_ANCESTORS: usize = 200;

/// A frame that makes a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller {
    /// The index in [`CallGraph::nodes`] of the frame's function.
    node: usize,
    pub module: ModuleId,
    pub frame: Frame,
}

pub struct Node {
    pub code: Code,
    pub inclusive: u64,
    /// The part of `inclusive` from the stacks that have the function more than once.
    pub recursive: u64,
    /// The number of callers on the first stack that had the function.
    pub first_depth: usize,
    /// The callers of the function's outermost frame on each stack, largest first.
    pub callers: Vec<(Caller, u64)>,
}

pub struct CallGraph {
    pub nodes: Vec<Node>,
}

/// The parts of a function that its template's instances, and its copies in other binaries, share.
#[derive(PartialEq, Eq, Hash)]
struct Declaration<'a> {
    file: Option<&'a BString>,
    start_line: u32,
    brief_name: String,
}

/// A calling line. The copies of the line in other binaries and in other instances of a template share the key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallerKey {
    node: usize,
    line: Option<SourceLine>,
}

/// A node while it is being summed.
struct NodeSums {
    node: Node,
    callers: Tally<CallerKey>,
    /// One frame for each key of `callers`.
    caller_frames: FxHashMap<CallerKey, Caller>,
    /// The index of the last sample that had the function on its stack.
    last_sample: Option<usize>,
    /// The number of the function's frames on that stack so far.
    occurrences: u32,
}

struct GraphBuilder<'e, 'a> {
    engine: &'e QueryEngine<'a>,
    focus: &'e Focus,
    sums: Vec<NodeSums>,
    node_of_function: Table<FunctionId, Option<usize>>,
    node_of_declaration: FxHashMap<Declaration<'a>, usize>,
    node_of_module: FxHashMap<ModuleId, usize>,
}

impl CallGraph {
    pub fn of(
        engine: &QueryEngine,
        focus: &Focus,
        is_wanted: impl Fn(&AttributedSample) -> bool,
    ) -> Self {
        let QueryEngine { profile, view, .. } = *engine;
        let mut builder = GraphBuilder {
            engine,
            focus,
            sums: Vec::new(),
            node_of_function: profile.functions.map(|_| None),
            node_of_declaration: FxHashMap::default(),
            node_of_module: FxHashMap::default(),
        };
        let is_runtime = profile.modules.map(library::is_runtime);
        let mut sites = Vec::new();
        for (index, sample) in view.samples.iter().enumerate() {
            let amount = sample.amounts[view.ranked];
            if amount == 0 || !is_wanted(sample) {
                continue;
            }
            sites.clear();
            sites.extend(
                sample
                    .frames
                    .sites(profile)
                    .filter(|&site| builder.is_on_path(site)),
            );
            if focus.is_empty() {
                drop_start_up_frames(&mut sites, &is_runtime);
            }
            builder.add_stack(index, &sites, amount);
        }
        Self {
            nodes: builder.sums.into_iter().map(NodeSums::finish).collect(),
        }
    }

    /// Returns the nodes that call `node`, each with its part of the inclusive cost. The largest comes first.
    pub fn calling_functions(&self, node: usize) -> Vec<(usize, u64)> {
        let callers = self.nodes[node].callers.iter();
        Tally::from_iter(callers.map(|&(caller, amount)| (caller.node, amount))).ranked()
    }

    /// Returns the node's costliest calling function, that one's costliest calling function, and so on.
    pub fn main_callers(&self, start: usize) -> Vec<usize> {
        let mut ancestors = Vec::new();
        let mut node = start;
        while ancestors.len() < MAX_ANCESTORS {
            let mut callers = self.calling_functions(node).into_iter();
            let Some((caller, _)) =
                callers.find(|(caller, _)| *caller != start && !ancestors.contains(caller))
            else {
                break;
            };
            ancestors.push(caller);
            node = caller;
        }
        ancestors
    }
}

/// Removes the C library's frames that start every process and thread. `sites` come innermost first.
fn drop_start_up_frames(sites: &mut Vec<Site>, is_runtime: &Table<ModuleId, bool>) {
    // The outermost frame of a process is `_start`, which is in the program itself.
    let inner = &sites[..sites.len().saturating_sub(1)];
    let runtime_frames = inner
        .iter()
        .rev()
        .take_while(|site| is_runtime[site.module])
        .count();
    if runtime_frames != 0 {
        sites.truncate(inner.len() - runtime_frames);
    }
}

impl<'a> GraphBuilder<'_, 'a> {
    fn is_on_path(&self, site: Site) -> bool {
        if self.focus.is_empty() {
            let is_inlined =
                site.depth + 1 < self.engine.profile.locations[site.location].frames.len();
            !is_inlined
        } else {
            // Code that the compiler gave no line is still part of its function.
            site.frame.file.is_some_and(|file| self.focus.holds(file))
                && !site
                    .frame
                    .function
                    .is_some_and(|id| self.focus.is_compiler_made(id))
        }
    }

    /// Adds the stack of the sample with this index. `sites` come innermost first.
    fn add_stack(&mut self, sample: usize, sites: &[Site], amount: u64) {
        let mut caller: Option<Caller> = None;
        for (depth, site) in sites.iter().rev().enumerate() {
            let node = self.node_of(*site, depth);
            // The stripped functions beneath a named one of their module count as part of it.
            if matches!(self.sums[node].node.code, Code::Module(_))
                && caller.is_some_and(|caller| caller.module == site.module)
            {
                continue;
            }
            let sums = &mut self.sums[node];
            if sums.last_sample != Some(sample) {
                sums.last_sample = Some(sample);
                sums.occurrences = 0;
                sums.node.inclusive += amount;
                if let Some(caller) = caller {
                    let line = caller.frame.source_line();
                    let key = CallerKey {
                        node: caller.node,
                        line: line.map(|line| self.engine.sources.canonical_line(line)),
                    };
                    sums.callers.add(key, amount);
                    sums.caller_frames.entry(key).or_insert(caller);
                }
            }
            // gcc can split a function, and puts the call of the second part on the line of its declaration.
            let is_second_part = caller.is_some_and(|caller| {
                caller.node == node
                    && caller.frame.line == self.engine.profile.start_line(caller.frame)
            });
            sums.occurrences += u32::from(!is_second_part);
            if sums.occurrences == 2 && !is_second_part {
                sums.node.recursive += amount;
            }
            caller = Some(Caller {
                node,
                module: site.module,
                frame: site.frame,
            });
        }
    }

    /// Returns the node of a frame's function, and adds the node if it is new.
    fn node_of(&mut self, site: Site, depth: usize) -> usize {
        if let Some(known) = site.frame.function.and_then(|id| self.node_of_function[id]) {
            return known;
        }
        let profile: &'a Profile = self.engine.profile;
        let next_node = self.sums.len();
        let named = profile.named_function(site.module, site.frame);
        let node = match named.map(|id| &profile.functions[id]) {
            Some(function) => {
                let declaration = Declaration {
                    file: function.file.as_ref(),
                    start_line: function.start_line,
                    brief_name: brief(&function.name),
                };
                *self
                    .node_of_declaration
                    .entry(declaration)
                    .or_insert(next_node)
            }
            None => *self.node_of_module.entry(site.module).or_insert(next_node),
        };
        if node == next_node {
            let code = named.map_or(Code::Module(site.module), Code::Function);
            self.sums.push(NodeSums::new(code, depth));
        }
        if let Some(id) = site.frame.function {
            self.node_of_function[id] = Some(node);
        }
        node
    }
}

impl NodeSums {
    fn new(code: Code, first_depth: usize) -> Self {
        Self {
            node: Node {
                code,
                inclusive: 0,
                recursive: 0,
                first_depth,
                callers: Vec::new(),
            },
            callers: Tally::default(),
            caller_frames: FxHashMap::default(),
            last_sample: None,
            occurrences: 0,
        }
    }

    fn finish(self) -> Node {
        let callers = self.callers.ranked().into_iter();
        Node {
            callers: callers
                .map(|(key, amount)| (self.caller_frames[&key], amount))
                .collect(),
            ..self.node
        }
    }
}
