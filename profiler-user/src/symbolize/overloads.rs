//! Tells C++ overloads apart for a reader.

use super::demangle::parameters;
use lineheat_model::profile::{FunctionId, Profile};
use rustc_hash::FxHashMap;

/// Gives each function its parameters if the profile has another function of the same name with other parameters.
pub fn name_overloads(profile: &mut Profile) {
    let mut by_name = FxHashMap::<&str, Vec<(FunctionId, &str)>>::default();
    for (id, function) in profile.functions.entries() {
        if let Some(linkage_name) = &function.linkage_name {
            by_name
                .entry(&function.name)
                .or_default()
                .push((id, linkage_name));
        }
    }
    let mut overloads = Vec::new();
    for namesakes in by_name
        .into_values()
        .filter(|namesakes| namesakes.len() > 1)
    {
        let spelt = Vec::from_iter(
            namesakes
                .into_iter()
                .map(|(id, linkage_name)| (id, parameters(linkage_name))),
        );
        if spelt
            .iter()
            .any(|(_, parameters)| *parameters != spelt[0].1)
        {
            overloads.extend(spelt);
        }
    }
    for (id, parameters) in overloads {
        profile.functions[id].parameters = parameters;
    }
}
