//! Folded stacks: `outer;inner COUNT`, with the count of the ranked metric.

use super::name_of;
use lineheat_analysis::query::View;
use lineheat_model::profile::Profile;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

pub fn write(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    let mut stacks = BTreeMap::<String, u64>::new();
    for sample in &view.samples {
        // Rust's array types have semicolons.
        let names = view
            .sites_with_kernel(profile, sample)
            .map(|site| name_of(profile, site).replace(';', ":"));
        let mut names: Vec<String> = names
            .chain(sample.truncation.map(|_| "[cut]".to_owned()))
            .collect();
        names.extend(
            profile
                .is_incomplete(view.ranked)
                .then(|| "[incomplete]".to_owned()),
        );
        names.reverse();
        let count = sample.amounts[view.ranked];
        *stacks.entry(names.join(";")).or_default() += count;
    }
    stacks
        .iter()
        .filter(|(_, count)| **count != 0)
        .try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
}
