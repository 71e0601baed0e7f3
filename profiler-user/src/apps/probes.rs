//! `lineheat probes`: listing the probe points of a binary, as SystemTap spells them.

use crate::{
    console::{self, printable},
    locate::SearchPaths,
    probes::{Detail, ProbedBinary, Query, points},
    process::in_path,
    session::Context,
    sources::times,
};
use anyhow::Result;
use std::path::Path;

pub fn run(context: &Context, path: &Path, query: &Query, search: SearchPaths) -> Result<u8> {
    let (module, binary) = times::open(&in_path(path), "name an executable or a shared library")?;
    console::show_progress();
    let symbolizer = context.symbolizer(search);
    let subject = ProbedBinary::find(&symbolizer, &module, &binary)?;
    let points = subject.with_catalog(Detail::Arguments, |catalog| points::list(catalog, query))?;
    let process = printable(&module.path);
    console::print(|out| {
        for point in &points {
            writeln!(out, "process(\"{process}\").{}", printable(point))?;
        }
        Ok(())
    })?;
    Ok(0)
}
