//! The table of a cache simulation's totals.

use super::{
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::console::printable;
use lineheat_analysis::query::cache_rates::{Translation, miss_rate};
use lineheat_model::{numbers::grouped, profile::CacheTotals};
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, screen: Screen, totals: &CacheTotals) -> io::Result<()> {
    let instructions = grouped(totals.instructions);
    let reads = grouped(totals.reads);
    let writes = grouped(totals.writes);
    writeln!(
        out,
        "Traced {instructions} instructions, {reads} reads and {writes} writes."
    )?;
    if let Some(translation) = Translation::of(totals) {
        writeln!(
            out,
            "Translated {} accesses ({:.3}%); {} have no physical address.",
            grouped(translation.translated),
            translation.percent,
            grouped(translation.untranslated)
        )?;
    }
    let headings = [
        Cell::text("cache"),
        Cell::number("size,ways"),
        Cell::number("accesses"),
        Cell::number("misses"),
        Cell::number("miss rate"),
        Cell::number("write-backs"),
    ];
    let mut rows = vec![headings.map(|cell| cell.styled(paint::DIM)).into()];
    for level in &totals.levels {
        rows.push(vec![
            Cell::text(printable(&level.name)),
            Cell::number(printable(&level.shape)),
            Cell::number(grouped(level.accesses)),
            Cell::number(grouped(level.misses)),
            Cell::number(format!("{:.2}%", miss_rate(level))),
            Cell::number(grouped(level.write_backs)),
        ]);
    }
    table::write(out, screen, &rows)
}
