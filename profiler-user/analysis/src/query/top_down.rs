//! The call tree from the top down, as `report --tree` shows it.

use super::{Site, View, call_tree::RankedTree};
use lineheat_model::profile::{Frame, FunctionId, ModuleId, Profile};

/// Calls that are nested more deeply than this count as the self cost of the function at this depth.
const MAX_DEPTH: usize = 100;

/// A function, as it is called from one line.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    /// The module of the function.
    pub module: ModuleId,
    /// The function, if its name is known.
    pub function: Option<FunctionId>,
    /// The calling frame after its module. A root has none.
    pub caller: Option<(ModuleId, Frame)>,
}

/// A tree whose roots are the outermost functions, and in which a node's children are its callees.
pub type TopDown = RankedTree<Call>;

/// Builds the tree of the ranked metric. Under a focus, it has the frames in focus and the library functions that they
/// call, but not the inside of those.
pub fn tree(profile: &Profile, view: &View) -> TopDown {
    RankedTree::of(view.samples_with(view.ranked).map(|sample| {
        let mut sites: Vec<Site> = sample.frames.sites(profile).collect();
        if let Some(innermost) = sites.iter().position(|&site| view.focus.holds_site(site)) {
            let library_callee = innermost.checked_sub(1).map(|index| sites[index]);
            sites.retain(|&site| view.focus.holds_site(site));
            sites.splice(..0, library_callee);
        }
        (path_without_recursion(&sites), sample.amounts[view.ranked])
    }))
}

/// Turns `sites`, which come innermost first, into calls from the outermost function inward. A recursive cycle is folded
/// away, because each depth of it would otherwise be a branch of its own.
fn path_without_recursion(sites: &[Site]) -> Vec<Call> {
    let mut path: Vec<Call> = Vec::new();
    let mut caller = None;
    for site in sites.iter().rev() {
        let function = site.frame.function;
        let is_same_function =
            |call: &Call| call.function == function && call.module == site.module;
        if let Some(first_visit) = path.iter().position(is_same_function) {
            path.truncate(first_visit + 1);
        } else if path.len() < MAX_DEPTH {
            path.push(Call {
                module: site.module,
                function,
                caller,
            });
        }
        caller = Some((site.module, site.frame));
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Focus, Selection, call_tree::NodeId};
    use lineheat_model::profile::{
        FocusRules,
        example::{Example, ticks},
    };

    /// Spells each node as `FUNCTION@CALLING_LINE=INCLUSIVE/SELF(CALLEES)`.
    fn spell(profile: &Profile, tree: &TopDown, nodes: &[NodeId]) -> String {
        let mut words = Vec::new();
        for &node in nodes {
            let call = tree.frame(node);
            words.push(format!(
                "{}@{}={}/{}({})",
                profile.function_name(call.function),
                call.caller.map_or(0, |(_, frame)| frame.line),
                tree.inclusive(node),
                tree.self_amount(node),
                spell(profile, tree, tree.children(node))
            ));
        }
        words.join(" ")
    }

    #[test]
    fn calls_are_told_apart_by_line_and_end_at_the_library_function() {
        let profile = Example::of(&[ticks()])
            .add(
                "walk@/app/a:2 < visit@/app/a:4 < walk@/app/a:3 < main@/app/a:9 < start@/lib/b:1",
                &[3],
            )
            .add(
                "copy@/lib/b:7 < strdup@/lib/b:5 < walk@/app/a:2 < main@/app/a:9",
                &[4],
            )
            .add("walk@/app/a:2 < main@/app/a:8", &[5])
            .finish();
        let mut view = View::of(&profile, &Selection::default());
        let rules = FocusRules {
            directories: vec!["/app".into()],
            ..FocusRules::default()
        };
        view.focus = Focus::of(&profile, &rules);
        let tree = tree(&profile, &view);
        assert_eq!(
            spell(&profile, &tree, tree.roots()),
            "main@0=12/0(walk@9=7/3(strdup@2=4/4()) walk@8=5/5())"
        );
    }
}
