//! The table of a cache simulation's totals.

use super::{
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::{
    analysis::percent,
    collect::memtrace::{Totals, cache::LEVEL_NAMES},
    console::grouped,
};
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, screen: Screen, totals: &Totals) -> io::Result<()> {
    let data = totals.reads + totals.writes;
    let [instructions, reads, writes] = [totals.instructions, totals.reads, totals.writes].map(grouped);
    writeln!(out, "Traced {instructions} instructions, {reads} reads and {writes} writes.")?;
    if let Some(untranslated) = totals.untranslated {
        let (translated, lacking) = (data - untranslated, grouped(untranslated));
        let (share, translated) = (percent(translated, data), grouped(translated));
        writeln!(out, "Translated {translated} accesses ({share:.3}%); {lacking} have no physical address.")?;
    }
    let titles = ["size,ways", "accesses", "misses", "miss rate", "write-backs"].map(Cell::number);
    let titles = [Cell::text("cache")].into_iter().chain(titles);
    let mut rows = vec![titles.map(|title| title.styled(paint::DIM)).collect()];
    let accesses = [totals.instructions, data, totals.misses[0] + totals.misses[1], totals.misses[2]];
    rows.extend(LEVEL_NAMES.into_iter().enumerate().map(|(level, name)| {
        vec![
            Cell::text(name),
            Cell::number(totals.geometry.levels[level].to_string()),
            Cell::number(grouped(accesses[level])),
            Cell::number(grouped(totals.misses[level])),
            Cell::number(format!("{:.2}%", percent(totals.misses[level], accesses[level]))),
            Cell::number(grouped(totals.write_backs[level])),
        ]
    }));
    table::write(out, screen, &rows)
}
