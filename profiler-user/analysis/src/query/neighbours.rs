//! The callers and the callees of lines, for an editor's hover.

use super::{Callee, QueryEngine, Tally, View};
use lineheat_model::profile::{Frame, ModuleId, flow::SourceLine};
use rustc_hash::{FxHashMap, FxHashSet};

/// The frames directly above and beneath a line, with the cost that passes through each in the ranked metric.
#[derive(Default)]
pub struct Neighbours {
    /// The frames that call the line's function.
    pub callers: Tally<(ModuleId, Frame)>,
    /// The functions that the line calls.
    pub callees: Tally<Callee>,
}

/// Finds the neighbours of each of `lines`, whose files must be canonical. The focus plays no part.
pub fn of_lines(
    engine: &QueryEngine,
    lines: impl Iterator<Item = SourceLine>,
) -> FxHashMap<SourceLine, Neighbours> {
    let view = engine.view;
    let mut by_line: FxHashMap<_, _> = lines.map(|line| (line, Neighbours::default())).collect();
    let mut seen = FxHashSet::default();
    for sample in view.samples_with(view.ranked) {
        let amount = sample.amounts[view.ranked];
        let sites: Vec<_> = View::all_sites(engine.profile, sample).collect();
        seen.clear();
        for (depth, site) in sites.iter().enumerate() {
            let Some(line) = site.frame.source_line() else {
                continue;
            };
            let line = engine.sources.canonical_line(line);
            let Some(neighbours) = by_line.get_mut(&line) else {
                continue;
            };
            // A recursive stack counts only where the line is innermost.
            if !seen.insert(line) {
                continue;
            }
            if let Some(beneath) = sites[..depth].last() {
                let callee = Callee {
                    module: beneath.module,
                    function: beneath.frame.function,
                };
                neighbours.callees.add(callee, amount);
            }
            if let Some(above) = sites.get(depth + 1) {
                neighbours.callers.add((above.module, above.frame), amount);
            }
        }
    }
    by_line
}
