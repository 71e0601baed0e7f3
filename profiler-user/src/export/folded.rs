//! Folded stacks: `outer;inner COUNT`, with the margin's count.

use super::name_of;
use crate::{analysis::Focus, profile::Profile};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

pub fn write(out: &mut dyn Write, profile: &Profile, focus: &Focus) -> io::Result<()> {
    let mut stacks = BTreeMap::<String, u64>::new();
    for sample in &profile.samples {
        // Rust's array types have semicolons.
        let names = focus.sites(profile, sample.stack).map(|site| name_of(profile, site).replace(';', ":"));
        let mut names: Vec<String> = names.chain(sample.cut.map(|_| "[cut]".to_owned())).collect();
        names.reverse();
        *stacks.entry(names.join(";")).or_default() += profile.margin(&sample.values);
    }
    stacks.iter().filter(|(_, count)| **count != 0).try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
}
