//! Folded stacks, for flame graph tools. Each line is `outer;inner COUNT`, with the count of the ranked metric.

use super::{FrameNames, TRUNCATED};
use lineheat_analysis::query::View;
use lineheat_model::profile::Profile;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

pub fn write(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    let names = FrameNames::of(profile);
    let is_incomplete = profile.is_incomplete(view.ranked);
    let mut stacks = BTreeMap::<String, u64>::new();
    for sample in &view.samples {
        let count = sample.amounts[view.ranked];
        if count == 0 {
            continue;
        }
        // A semicolon separates frames, and the name of a Rust array type has one too.
        let mut frames: Vec<String> = view
            .sites_with_kernel(profile, sample)
            .map(|site| names.name(site).replace(';', ":"))
            .collect();
        if sample.truncation.is_some() {
            frames.push(TRUNCATED.to_owned());
        }
        if is_incomplete {
            frames.push("[incomplete]".to_owned());
        }
        frames.reverse();
        *stacks.entry(frames.join(";")).or_default() += count;
    }
    for (stack, count) in stacks {
        writeln!(out, "{stack} {count}")?;
    }
    Ok(())
}
