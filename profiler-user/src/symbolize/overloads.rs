//! Adds parameters to the names of C++ overloads, so that a reader can tell them apart.

use super::demangle::parameters;
use lineheat_model::profile::{FunctionId, Profile};
use rustc_hash::FxHashMap;

/// Gives a function its parameters if the profile has a function of the same name with other ones.
pub fn name_overloads(profile: &mut Profile) {
    for namesakes in functions_that_share_a_name(profile) {
        let parameter_lists: Vec<Option<String>> = namesakes
            .iter()
            .map(|&id| {
                profile.functions[id]
                    .linkage_name
                    .as_deref()
                    .and_then(parameters)
            })
            .collect();
        if parameter_lists
            .iter()
            .all(|list| *list == parameter_lists[0])
        {
            continue;
        }
        for (id, list) in namesakes.into_iter().zip(parameter_lists) {
            profile.functions[id].parameters = list;
        }
    }
}

/// Returns each group of two or more C++ functions that have the same name.
fn functions_that_share_a_name(profile: &Profile) -> Vec<Vec<FunctionId>> {
    let mut by_name = FxHashMap::<&str, Vec<FunctionId>>::default();
    for (id, function) in profile.functions.entries() {
        if function.linkage_name.is_some() {
            by_name.entry(&function.name).or_default().push(id);
        }
    }
    by_name
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}
