//! What a whole simulation came to, and the table that shows it.

use super::cache::{Geometry, LEVEL_NAMES};
use crate::{
    analysis::percent,
    render::{
        grouped,
        paint::{self, Screen},
        table::{self, Cell},
    },
};
use std::io::{self, Write};

pub struct Totals {
    pub geometry: Geometry,
    pub instructions: u64,
    pub reads: u64,
    pub writes: u64,
    pub misses: [u64; 4],
    pub write_backs: [u64; 4],
    /// Accesses that lack a physical address, if those were looked up.
    pub untranslated: Option<u64>,
}

impl Totals {
    pub fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let data = self.reads + self.writes;
        let [instructions, reads, writes] = [self.instructions, self.reads, self.writes].map(grouped);
        writeln!(out, "Traced {instructions} instructions, {reads} reads and {writes} writes.")?;
        if let Some(untranslated) = self.untranslated {
            let (translated, lacking) = (data - untranslated, grouped(untranslated));
            let (share, translated) = (percent(translated, data), grouped(translated));
            writeln!(out, "Translated {translated} accesses ({share:.3}%); {lacking} have no physical address.")?;
        }
        let titles = ["size,ways", "accesses", "misses", "miss rate", "write-backs"].map(Cell::number);
        let titles = [Cell::text("cache")].into_iter().chain(titles);
        let mut rows = vec![titles.map(|title| title.styled(paint::DIM)).collect()];
        let accesses = [self.instructions, data, self.misses[0] + self.misses[1], self.misses[2]];
        rows.extend(LEVEL_NAMES.into_iter().enumerate().map(|(level, name)| {
            vec![
                Cell::text(name),
                Cell::number(self.geometry.levels[level].to_string()),
                Cell::number(grouped(accesses[level])),
                Cell::number(grouped(self.misses[level])),
                Cell::number(format!("{:.2}%", percent(self.misses[level], accesses[level]))),
                Cell::number(grouped(self.write_backs[level])),
            ]
        }));
        table::write(out, screen, &rows)
    }
}
