//! Who calls some functions, as a tree.

use super::{Site, View};
use indexmap::IndexMap;
use lineheat_model::profile::{Frame, ModuleId, Profile, names_function};
use std::cmp::Reverse;

/// Further out, callers are left off.
const DEEPEST: usize = 64;

#[derive(Default)]
pub struct Callers {
    /// Of the ranked metric.
    pub amount: u64,
    /// By the line that calls, largest first. At the top, they are the functions that were asked for.
    pub callers: IndexMap<(ModuleId, Frame), Callers>,
}

impl Callers {
    /// A stack counts once, for its innermost function that matches. Under a focus, only callers in it are kept.
    pub fn of(profile: &Profile, view: &View, pattern: &str) -> Self {
        let matches = profile
            .functions
            .map(|function| names_function(pattern, function));
        let mut top = Self::default();
        for sample in view
            .samples
            .iter()
            .filter(|sample| sample.amounts[view.ranked] != 0)
        {
            let mut sites = View::all_sites(profile, sample);
            let Some(found) = sites.find(|site| site.frame.function.is_some_and(|id| matches[id]))
            else {
                continue;
            };
            let mut callers: Vec<Site> = sites.collect();
            if callers.iter().any(|&site| view.focus.holds_site(site)) {
                callers.retain(|&site| view.focus.holds_site(site));
            }
            let mut path = vec![(
                found.module,
                Frame {
                    function: found.frame.function,
                    ..Frame::default()
                },
            )];
            for Site { module, frame, .. } in callers {
                // Recursion would give each depth a branch of its own.
                match path.iter().position(|(_, seen)| {
                    seen.function.is_some() && seen.function == frame.function
                }) {
                    Some(first) => path.truncate(first + 1),
                    None if path.len() < DEEPEST => path.push((module, frame)),
                    None => break,
                }
            }
            let mut node = &mut top;
            let amount = sample.amounts[view.ranked];
            node.amount += amount;
            for step in path {
                node = node.callers.entry(step).or_default();
                node.amount += amount;
            }
        }
        top.sort();
        top
    }

    fn sort(&mut self) {
        self.callers
            .sort_by_key(|&step, caller| (Reverse(caller.amount), step));
        self.callers.values_mut().for_each(Self::sort);
    }

    /// Keeps at most `most` callers of each function, and none below `least`.
    pub fn prune(&mut self, most: usize, least: u64) {
        self.callers.truncate(most);
        self.callers.retain(|_, caller| caller.amount >= least);
        self.callers
            .values_mut()
            .for_each(|caller| caller.prune(most, least));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::Selection;
    use lineheat_model::profile::example::{Example, ticks};

    fn spell(profile: &Profile, node: &Callers) -> String {
        let spell = |((_, frame), caller): (&(_, Frame), &Callers)| {
            format!(
                "{}:{}={}({})",
                profile.function_name(frame.function),
                frame.line,
                caller.amount,
                spell(profile, caller)
            )
        };
        Vec::from_iter(node.callers.iter().map(spell)).join(" ")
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
        let tree = Callers::of(&profile, &View::of(&profile, &Selection::default()), "cop*");
        assert_eq!(
            spell(&profile, &tree),
            "copy:0=12(walk:2=7(main:9=7()) main:8=5())"
        );
    }
}
