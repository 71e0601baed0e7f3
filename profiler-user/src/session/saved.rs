//! Opening a saved profile, and resolving what could not be when it was recorded.

use super::{
    Context,
    options::{ChargeOptions, SearchOptions},
    resolve::{Wanted, resolve},
};
use crate::{analysis::Focus, locate::Finder, profile::Profile, recording::Recording, store, symbolize::Symbolizer};
use anyhow::Result;
use clap::Args;
use std::path::Path;

#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    pub charge: ChargeOptions,

    #[command(flatten)]
    search: SearchOptions,
}

impl Reading {
    pub fn open(&self, context: &Context, path: &Path, wanted: Wanted) -> Result<(Profile, Focus)> {
        let mut recording = Recording::without_files(store::load(path)?);
        let symbolizer = Symbolizer::new(Finder::new(self.search.paths(), context.signals.clone()));
        let focus = resolve(&mut recording, &symbolizer, &self.charge, wanted)?;
        Ok((recording.profile, focus))
    }
}
