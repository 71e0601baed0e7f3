//! Chooses among the local files that may be a binary's moved sources.
//!
//! A source and a local file imply a *mapping*: the directories that remain of both paths without
//! their common end. Each file whose text is confirmed supports its mapping. The best supported
//! mapping wins, and also vouches for the files that cannot be judged by their own text.

use super::evidence::Verdict;
use bstr::BString;
use lineheat_model::profile::{
    FileId,
    path::{self, as_path},
};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// A source whose recorded path leads nowhere, with the local files that it may be.
pub struct MissingSource {
    pub id: FileId,
    pub recorded: BString,
    /// Among equally good matches from probing, the first is the likeliest.
    pub matches: Vec<Match>,
}

pub struct Match {
    pub path: PathBuf,
    pub verdict: Verdict,
    /// Whether only a walk of the project came upon the file, so that its rank in the list says nothing.
    pub is_from_walk: bool,
}

/// A recorded directory, and the local directory that has taken its place.
#[derive(PartialEq, Eq, Hash)]
pub struct Mapping<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

impl<'a> Mapping<'a> {
    pub fn between(recorded: &'a [u8], local: &'a Path) -> Self {
        let shared = shared_length(recorded, local);
        let without_shared = |path: &'a Path| path.ancestors().nth(shared).unwrap_or(path);
        Self {
            from: without_shared(as_path(recorded)),
            to: without_shared(local),
        }
    }
}

fn shared_length(recorded: &[u8], local: &Path) -> usize {
    path::shared_suffix(recorded, &path::from_path(local))
}

/// The evidence for a mapping. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Support {
    weight: usize,
    confirmed_files: usize,
}

/// How good a match is. The fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    support: Support,
    is_confirmed: bool,
    is_from_probe: bool,
}

/// Returns the local file of each source for which one is clearly the best.
pub fn choose(sources: &[MissingSource]) -> FxHashMap<FileId, PathBuf> {
    let mappings = supported_mappings(sources);
    let mut chosen = FxHashMap::default();
    for source in sources {
        if let Some(best) = best_match(source, &mappings) {
            chosen.insert(source.id, best.path.clone());
        }
    }
    chosen
}

fn supported_mappings(sources: &[MissingSource]) -> FxHashMap<Mapping<'_>, Support> {
    let mut mappings = FxHashMap::<Mapping, Support>::default();
    for source in sources {
        for found in &source.matches {
            if let Verdict::Confirmed { weight } = found.verdict {
                let mapping = Mapping::between(&source.recorded, &found.path);
                let support = mappings.entry(mapping).or_default();
                support.weight += weight;
                support.confirmed_files += 1;
            }
        }
    }
    // Another program may well have its `main` on the same line, but it will not have the other files.
    mappings.retain(|mapping, support| support.weight > 0 || explains_all(mapping, sources));
    mappings
}

/// Whether each source under the mapping's recorded directory has a match that may be right.
fn explains_all(mapping: &Mapping, sources: &[MissingSource]) -> bool {
    sources
        .iter()
        .filter(|source| as_path(&source.recorded).starts_with(mapping.from))
        .all(|source| {
            let mut matches = source.matches.iter();
            matches.any(|found| found.verdict != Verdict::Namesake)
        })
}

fn best_match<'a>(
    source: &'a MissingSource,
    mappings: &FxHashMap<Mapping<'a>, Support>,
) -> Option<&'a Match> {
    let mut ranked = Vec::new();
    for found in &source.matches {
        if let Some(support) = support_of(source, found, mappings) {
            let rank = Rank {
                support,
                is_confirmed: matches!(found.verdict, Verdict::Confirmed { .. }),
                is_from_probe: !found.is_from_walk,
            };
            ranked.push((rank, found));
        }
    }
    let top = ranked.iter().map(|(rank, _)| rank).max()?;
    let mut best = ranked.iter().filter(|(rank, _)| rank == top);
    let &(_, first) = best.next()?;
    let length = |found: &Match| shared_length(&source.recorded, &found.path);
    // The walk lists its longest matches first.
    let is_ambiguous = first.is_from_walk && best.any(|(_, other)| length(other) == length(first));
    (!is_ambiguous).then_some(first)
}

/// Returns `None` if nothing speaks for the match.
fn support_of<'a>(
    source: &'a MissingSource,
    found: &'a Match,
    mappings: &FxHashMap<Mapping<'a>, Support>,
) -> Option<Support> {
    let mapping = Mapping::between(&source.recorded, &found.path);
    let is_relative = mapping.from.is_relative();
    // Libraries that were built apart can have the same relative paths, but not the same absolute ones.
    if found.verdict == Verdict::Namesake && is_relative {
        return None;
    }
    if let Some(&support) = mappings.get(&mapping) {
        return Some(support);
    }
    // With the root mapped to `.`, each build directory comes before the paths of its sources, and so
    // makes a mapping of its own to the same root.
    let is_under_known_root = is_relative
        && shared_length(&source.recorded, &found.path) > 1
        && mappings
            .keys()
            .any(|known| known.from.is_relative() && known.to == mapping.to);
    is_under_known_root.then(Support::default)
}
