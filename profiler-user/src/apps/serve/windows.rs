//! Resolving slices, and making a profile of each window that closes.

use super::Archive;
use crate::{
    export::pprof,
    network::{Order, Pushed},
    recording::Recording,
    symbolize::Symbolizer,
};
use anyhow::Result;
use indexmap::IndexSet;
use lineheat_analysis::query::{Selection, View, slices};
use lineheat_model::profile::{Builder, Count, Key, Place, Profile, Run};
use std::{
    os::unix::net::UnixStream,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::Receiver,
    },
};

/// A warning is not repeated until this many others have come.
const REMEMBERED_WARNINGS: usize = 256;
/// A window's slices are joined once they are this many.
const MAX_SLICES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// With its slot.
    Scrape(usize),
    Push,
    Keep,
}

/// A slice, and the windows that end and that start with its end.
pub struct Step {
    pub slice: Recording,
    pub closed: Vec<Purpose>,
    pub opened: Vec<Purpose>,
}

pub struct Windows<'a> {
    pub symbolizer: Symbolizer,
    pub host: String,
    pub archive: Option<Archive>,
    pub network: &'a UnixStream,
}

/// The same totals, in next to no memory.
pub fn as_lost(Recording { profile, .. }: &Recording) -> Recording {
    let run = &profile.runs[0];
    let warnings = vec![
        "samples were lost while debuginfo was awaited; pass --offline, or choose a lower rate with -e".to_owned(),
    ];
    let empty = Run {
        samples: Default::default(),
        timeline: Some(Default::default()),
        warnings,
        ..run.clone()
    };
    let mut builder = Builder::new(Profile::of_run(
        empty,
        profile.metrics.clone(),
        profile.margin.clone(),
    ));
    (0..profile.metrics.len()).for_each(|metric| {
        builder.add(
            Key::of(Place::Lost, None),
            metric,
            Count::of(run.total(metric)),
        )
    });
    Recording::without_files(builder.finish())
}

impl Windows<'_> {
    pub fn fill(mut self, steps: Receiver<Step>, waiting: &AtomicUsize) {
        let mut open = Vec::<(Purpose, Vec<Profile>)>::new();
        let mut said = IndexSet::new();
        for Step {
            mut slice,
            closed,
            opened,
        } in steps
        {
            let mut warnings = slice.profile.runs[0].warnings.clone();
            if !open.is_empty() {
                warnings.extend(self.symbolizer.resolve(&mut slice));
                warnings.extend(self.symbolizer.finder.take_warnings());
            }
            for (_, slices) in &mut open {
                slices.push(slice.profile.clone());
                if slices.len() >= MAX_SLICES {
                    *slices = Vec::from_iter(slices::join(slices.drain(..)));
                }
            }
            drop(slice);
            for (purpose, slices) in open.extract_if(.., |(purpose, _)| closed.contains(purpose)) {
                let delivered =
                    slices::join(slices).map_or(Ok(()), |profile| self.deliver(purpose, &profile));
                warnings.extend(delivered.err().map(|error| format!("{error:#}")));
            }
            open.extend(opened.into_iter().map(|purpose| (purpose, Vec::new())));
            warnings
                .into_iter()
                .filter(|warning| said.insert(warning.clone()))
                .for_each(|warning| log::warn!("{warning}"));
            said.drain(..said.len().saturating_sub(REMEMBERED_WARNINGS));
            #[cfg(target_env = "gnu")]
            // SAFETY: it has no preconditions. Without it, the most that a slice ever took would stay resident.
            unsafe {
                libc::malloc_trim(0)
            };
            waiting.fetch_sub(1, Relaxed);
        }
    }

    fn deliver(&mut self, purpose: Purpose, profile: &Profile) -> Result<()> {
        let as_pprof = || {
            let mut bytes = Vec::new();
            let view = View::of(profile, &Selection::default());
            pprof::write(
                &mut bytes,
                profile,
                &view,
                pprof::Reader::Server(&self.host),
            )
            .map(|()| bytes)
        };
        let from = profile.runs[0].start.unwrap_or_default();
        let length = profile.runs[0].elapsed.unwrap_or_default();
        let order = match purpose {
            Purpose::Keep => {
                return self
                    .archive
                    .iter_mut()
                    .try_for_each(|archive| archive.add(profile));
            }
            Purpose::Scrape(slot) => Order::Answer(slot, as_pprof()?.into()),
            Purpose::Push => Order::Push(Pushed {
                from: from.as_secs(),
                until: (from + length).as_secs(),
                body: as_pprof()?.into(),
            }),
        };
        Ok(order.send(self.network)?)
    }
}
