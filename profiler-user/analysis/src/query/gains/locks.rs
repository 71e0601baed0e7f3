//! Finding the critical sections of the locks that threads waited for.
//!
//! Only one thread at a time can be inside a lock, so making the code around it faster soon stops paying. The log has no
//! event for taking a free lock. But a wait shows the line that takes the lock, and its waker shows the line that
//! releases it. The lines between the two are the critical section, on every pass and in every thread.
//!
//! A lock that no thread waited for shows only in the source. It counts if several threads were inside it, one at a time.

use super::{activities::Attribution, model::Model};
use crate::{
    history::{Span, reason_of},
    query::{Focus, Suffix, Tally, WaitReason, outline::Outline},
};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_model::profile::{Frame, Profile, StackId, function::brief};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

pub const MAX_LOCKS: usize = 4;
/// This many of the costliest places at which threads waited are looked into.
const MAX_SITES: usize = 8;
/// A lock can be taken in a helper of the user's own, so this many of the user's frames are tried.
const FRAMES_TRIED: usize = 2;
/// A section that was busier than this was not guarded by one lock. There were several, or it was read under a shared one.
const MAX_UTILISATION: f64 = 1.1;
/// A lock is saturated if it was held, and waited for, for these fractions of the time.
const SATURATED_UTILISATION: f64 = 0.6;
const SATURATED_WAITING: f64 = 0.3;
/// A line that has one of these in lower case releases a lock.
const RELEASING_WORDS: [&str; 4] = ["unlock", "release", "flag_clear", "drop("];
/// A line that has one of the first words takes a lock for itself alone, unless it also has one of the second.
const ACQUIRING_WORDS: [&str; 4] = ["lock(", "lock_guard", "unique_lock", "scoped_lock"];
const NOT_ACQUIRING_WORDS: [&str; 6] = ["unlock", "rdlock", "block(", "clock(", "stdout", "stdin"];
/// The line that takes an uncontended lock is looked for this many lines back.
const MAX_SECTION_LINES: u32 = 100;
/// The threads inside an uncontended section can seem to overlap for one part in this many, since ticks are coarse.
const MAX_OVERLAP_FRACTION: u64 = 10;

pub struct Lock {
    /// The fraction of the time for which the lock can be held. Handing it over takes the rest.
    pub capacity: f64,
    /// Whether any thread waited for the lock.
    pub was_contended: bool,
}

/// The lines of one function that lie between two lines.
#[derive(Clone, Copy, PartialEq)]
struct Section {
    acquire: Frame,
    release_line: u32,
}

/// Marks the waits for locks and the spans inside them, and fills in the model's locks.
pub fn find(model: &mut Model, attribution: &Attribution) {
    mark_waits(model, attribution);
    let mut waiting = Tally::default();
    for (span, facts) in model.all_spans().filter(|(_, facts)| facts.is_lock_wait) {
        let waker = model
            .history
            .wait_of(span)
            .and_then(|wait| wait.waker?.stack);
        waiting.add((facts.activity, waker), span.length());
    }
    let waiting = waiting.ranked();
    let wakers = Vec::from_iter(
        waiting
            .iter()
            .filter_map(|&((_, waker), _)| waker)
            .take(MAX_SITES),
    );
    let mut sections = Vec::new();
    for &((activity, _), _) in waiting.iter().take(MAX_SITES) {
        let section = model.activities[activity]
            .frames
            .and_then(|frames| section_at(model.profile, attribution.focus, frames, &wakers));
        if let Some(section) = section.filter(|section| !sections.contains(section)) {
            sections.push(section);
        }
    }
    let contended = sections.len();
    for section in sections_in_source(model, attribution.focus) {
        if !sections
            .iter()
            .any(|known| known.acquire == section.acquire)
        {
            sections.push(section);
        }
    }
    for (index, section) in sections.into_iter().enumerate().take(MAX_LOCKS) {
        add_lock(model, section, index < contended);
    }
}

/// Returns the sections that the source shows around the costliest code.
fn sections_in_source(model: &Model, focus: &Focus) -> Vec<Section> {
    let profile = model.profile;
    let mut times = Tally::default();
    for (span, facts) in model
        .all_spans()
        .filter(|(span, _)| span.state.is_own_time())
    {
        times.add(facts.activity, span.length());
    }
    let costliest = times
        .ranked()
        .into_iter()
        .take(2 * MAX_SITES)
        .filter_map(|(activity, _)| model.activities[activity].frames);
    let frames = IndexSet::<Frame>::from_iter(
        costliest.flat_map(|frames| own_frames(profile, focus, frames)),
    );
    let mut outlines = FxHashMap::default();
    let section_around = |frame: Frame| {
        let outline = outlines
            .entry(frame.file?)
            .or_insert_with_key(|&file| Outline::of(&profile.files[file]));
        let earlier = (profile
            .start_line(frame)
            .max(frame.line.saturating_sub(MAX_SECTION_LINES))..frame.line)
            .rev();
        let mut mentions =
            earlier.filter_map(|line| Some((line, outline.code(line)?.to_ascii_lowercase())));
        let (line, code) = mentions
            .find(|(_, code)| ACQUIRING_WORDS.iter().any(|word| code.contains_str(word)))?;
        if NOT_ACQUIRING_WORDS
            .iter()
            .any(|word| code.contains_str(word))
        {
            return None;
        }
        // A guard releases its lock at the end of its block.
        let block_end = outline.block_end(line)?;
        let release_line = releasing_line_in(outline, line + 1..=block_end).unwrap_or(block_end);
        (frame.line < release_line).then_some(Section {
            acquire: Frame { line, ..frame },
            release_line,
        })
    };
    frames.into_iter().filter_map(section_around).collect()
}

fn mark_waits(model: &mut Model, attribution: &Attribution) {
    let profile = model.profile;
    let mut known = FxHashMap::default();
    for (life, facts) in model.history.threads.iter().zip(&mut model.facts) {
        for (span, facts) in life.spans.iter().zip(facts) {
            let Some(dependency) = span.state.dependency() else {
                continue;
            };
            let Some(frames) = model.activities[facts.activity].frames else {
                continue;
            };
            let call = model
                .history
                .wait_of(span)
                .and_then(|wait| reason_of(profile, wait.reason));
            facts.is_lock_wait = *known.entry((facts.activity, call)).or_insert_with(|| {
                if dependency.is_spinning {
                    is_in_spin_lock(profile, attribution.focus, frames)
                } else {
                    attribution.engine.why_blocked(call, frames) == WaitReason::Lock
                }
            });
        }
    }
}

/// Whether a spin loop is in a function that is named like a lock, or is followed by a line that releases one.
fn is_in_spin_lock(profile: &Profile, focus: &Focus, frames: Suffix) -> bool {
    let is_named_like_lock = |name: &str| {
        let name = brief(name).to_ascii_lowercase();
        name.contains("lock") && !name.contains("block") && !name.contains("clock")
    };
    let mut innermost = frames.sites(profile).take(FRAMES_TRIED + 1);
    innermost.any(|site| is_named_like_lock(profile.function_name(site.frame.function)))
        || section_at(profile, focus, frames, &[]).is_some()
}

fn own_frames(profile: &Profile, focus: &Focus, frames: Suffix) -> Vec<Frame> {
    let own = frames.sites(profile).filter(|&site| focus.holds_site(site));
    own.take(FRAMES_TRIED).map(|site| site.frame).collect()
}

/// Returns the section that starts at a wait. It ends at the nearest later line that woke a waiter, or that reads so.
fn section_at(
    profile: &Profile,
    focus: &Focus,
    frames: Suffix,
    wakers: &[StackId],
) -> Option<Section> {
    let releases = Vec::from_iter(
        wakers
            .iter()
            .flat_map(|&waker| own_frames(profile, focus, Suffix::whole(waker))),
    );
    own_frames(profile, focus, frames)
        .into_iter()
        .find_map(|acquire| {
            let later = releases
                .iter()
                .filter(|release| is_later_in_function(**release, acquire));
            let release_line = later
                .map(|release| release.line)
                .min()
                .or_else(|| releasing_line_after(profile, acquire))?;
            Some(Section {
                acquire,
                release_line,
            })
        })
}

fn is_later_in_function(frame: Frame, earlier: Frame) -> bool {
    frame.function == earlier.function && frame.file == earlier.file && frame.line > earlier.line
}

fn releasing_line_after(profile: &Profile, acquire: Frame) -> Option<u32> {
    let outline = Outline::of(&profile.files[acquire.file?]);
    let function_end = outline.function_end(profile.start_line(acquire))?;
    releasing_line_in(&outline, acquire.line.checked_add(1)?..=function_end)
}

fn releasing_line_in(outline: &Outline, mut lines: RangeInclusive<u32>) -> Option<u32> {
    lines.find(|&line| {
        let code = outline.code(line).unwrap_or_default().to_ascii_lowercase();
        RELEASING_WORDS.iter().any(|word| code.contains_str(word))
    })
}

/// Adds the lock of a section, unless the recording shows that several threads were inside at once.
fn add_lock(model: &mut Model, section: Section, was_contended: bool) {
    let profile = model.profile;
    let has_frame = |is_wanted: &dyn Fn(Frame) -> bool| -> Vec<bool> {
        let in_frames = |frames: Suffix| frames.sites(profile).any(|site| is_wanted(site.frame));
        model
            .activities
            .iter()
            .map(|activity| activity.frames.is_some_and(in_frames))
            .collect()
    };
    let is_inside = has_frame(&|frame| {
        is_later_in_function(frame, section.acquire) && frame.line < section.release_line
    });
    let is_acquiring = has_frame(&|frame| frame == section.acquire);
    let holds = |span: &Span, activity: usize| span.state.is_own_time() && is_inside[activity];

    let mut inside = Vec::from_iter(
        model
            .all_spans()
            .filter(|(span, facts)| holds(span, facts.activity))
            .map(|(span, _)| *span),
    );
    inside.sort_by_key(|span| span.start);
    let held: u64 = inside.iter().map(Span::length).sum();
    let mut last_end = 0;
    let mut overlap = 0;
    for span in &inside {
        overlap += span.overlap(&(0..last_end));
        last_end = last_end.max(span.end);
    }
    let Some(first) = inside.first() else {
        return;
    };
    let in_use = (last_end - first.start) as f64;
    let utilisation = held as f64 / in_use;
    if utilisation > MAX_UTILISATION || (!was_contended && overlap * MAX_OVERLAP_FRACTION > held) {
        return;
    }
    let waits = model
        .all_spans()
        .filter(|(_, facts)| facts.is_lock_wait && is_acquiring[facts.activity]);
    let waited: u64 = waits.map(|(span, _)| span.length()).sum();
    let is_saturated =
        utilisation >= SATURATED_UTILISATION && waited as f64 / in_use >= SATURATED_WAITING;
    let lock = model.locks.len();
    model.locks.push(Lock {
        capacity: if is_saturated { utilisation } else { 1.0 },
        was_contended,
    });
    // The sections come in the order of their waiting, and a thread keeps the first one that it was in.
    for (thread, life) in model.history.threads.iter().enumerate() {
        if model.lock_of_thread[thread].is_none() {
            for (span, facts) in life.spans.iter().zip(&mut model.facts[thread]) {
                facts.holds_lock = holds(span, facts.activity);
                if facts.holds_lock {
                    model.lock_of_thread[thread] = Some(lock);
                }
            }
        }
    }
}
