//! The tree of the callers of some functions, as `report --callers` shows it.

use super::{AttributedSample, Site, View, call_tree::RankedTree};
use lineheat_model::profile::{Frame, FunctionId, ModuleId, Profile, Table, names_function};

/// The maximum length of a path. Callers that are further out are left off.
const MAX_DEPTH: usize = 64;

/// A line that makes a call. At a root of the tree it is a whole function, and the frame has no line.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallSite {
    /// The module that holds the code.
    pub module: ModuleId,
    /// The function, file and line.
    pub frame: Frame,
}

/// A tree whose roots are the functions that were asked for, and in which a node's children are its callers.
pub type Callers = RankedTree<CallSite>;

/// Finds the callers of the functions that match `pattern`, with their amounts of the ranked metric.
///
/// A stack counts once, for its innermost function that matches. Under a focus, only the callers in focus are kept.
pub fn tree(profile: &Profile, view: &View, pattern: &str) -> Callers {
    let matches = profile
        .functions
        .map(|function| names_function(pattern, function));
    RankedTree::of(view.samples_with(view.ranked).filter_map(|sample| {
        let path = path_of_callers(profile, view, sample, &matches)?;
        Some((path, sample.amounts[view.ranked]))
    }))
}

/// Returns the sample's innermost function that matches, followed by its callers, or `None` if no function matches.
fn path_of_callers(
    profile: &Profile,
    view: &View,
    sample: &AttributedSample,
    matches: &Table<FunctionId, bool>,
) -> Option<Vec<CallSite>> {
    let mut sites = View::all_sites(profile, sample);
    let callee = sites.find(|site| site.frame.function.is_some_and(|id| matches[id]))?;
    let mut callers: Vec<Site> = sites.collect();
    if callers.iter().any(|&site| view.focus.holds_site(site)) {
        callers.retain(|&site| view.focus.holds_site(site));
    }

    let mut path = vec![CallSite {
        module: callee.module,
        frame: Frame {
            function: callee.frame.function,
            ..Frame::default()
        },
    }];
    for Site { module, frame, .. } in callers {
        let is_same_function =
            |seen: &CallSite| frame.function.is_some() && seen.frame.function == frame.function;
        if let Some(first_visit) = path.iter().position(is_same_function) {
            // A recursive cycle is folded away, because each depth of it would otherwise be a branch of its own.
            path.truncate(first_visit + 1);
        } else if path.len() < MAX_DEPTH {
            path.push(CallSite { module, frame });
        } else {
            break;
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Selection, call_tree::NodeId};
    use lineheat_model::profile::example::{Example, ticks};

    /// Spells each node as `FUNCTION:LINE=AMOUNT(CALLERS)`.
    fn spell(profile: &Profile, tree: &Callers, nodes: &[NodeId]) -> String {
        let mut words = Vec::new();
        for &node in nodes {
            let frame = tree.frame(node).frame;
            words.push(format!(
                "{}:{}={}({})",
                profile.function_name(frame.function),
                frame.line,
                tree.inclusive(node),
                spell(profile, tree, tree.children(node))
            ));
        }
        words.join(" ")
    }

    #[test]
    fn recursion_makes_no_branches() {
        let profile = Example::of(&[ticks()])
            .add("copy@/a:1 < walk@/a:2 < main@/a:9", &[3])
            .add(
                "load@/a:7 copy@/a:1 < walk@/a:2 < visit@/a:4 < walk@/a:3 < main@/a:9",
                &[4],
            )
            .add("copy@/a:1 < main@/a:8", &[5])
            .add("main@/a:8", &[6])
            .finish();
        let tree = tree(&profile, &View::of(&profile, &Selection::default()), "cop*");
        assert_eq!(
            spell(&profile, &tree, tree.roots()),
            "copy:0=12(walk:2=7(main:9=7()) main:8=5())"
        );
    }
}
