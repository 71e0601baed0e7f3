//! Finding the critical sections of the locks that threads waited for.
//!
//! Only one thread at a time can be inside a lock, so making the code around it faster soon stops paying. The log has no
//! event for taking a free lock. But a wait shows the line that takes the lock, and its waker shows the line that
//! releases it. The lines between the two are the critical section, on every pass and in every thread.

use super::{activities::Attribution, model::Model};
use crate::{
    history::{Span, reason_of},
    query::{Focus, Suffix, Tally, WaitReason, outline::Outline},
};
use bstr::ByteSlice;
use lineheat_model::profile::{Frame, Profile, StackId, function::brief};
use rustc_hash::FxHashMap;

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
/// A line that has one of these in lower case releases a spin lock.
const RELEASING_WORDS: [&str; 3] = ["unlock", "release", "clear"];

pub struct Lock {
    /// The fraction of the time for which the lock can be held. Handing it over takes the rest.
    pub capacity: f64,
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
    for section in sections.into_iter().take(MAX_LOCKS) {
        add_lock(model, section);
    }
}

fn mark_waits(model: &mut Model, attribution: &Attribution) {
    let profile = model.profile;
    let mut known = FxHashMap::default();
    for (life, facts) in model.history.threads.iter().zip(&mut model.facts) {
        for (span, facts) in life.spans.iter().zip(facts) {
            let (Some(dependency), Some(frames)) = (
                span.state.dependency(),
                model.activities[facts.activity].frames,
            ) else {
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
    (acquire.line.checked_add(1)?..=function_end).find(|&line| {
        let code = outline.code(line).unwrap_or_default().to_ascii_lowercase();
        RELEASING_WORDS.iter().any(|word| code.contains_str(word))
    })
}

/// Adds the lock of a section, unless the recording shows that several threads were inside at once.
fn add_lock(model: &mut Model, section: Section) {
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

    let mut first_start = u64::MAX;
    let mut last_end = 0;
    let mut held = 0;
    let mut waited = 0;
    for (span, facts) in model.all_spans() {
        if holds(span, facts.activity) {
            first_start = first_start.min(span.start);
            last_end = last_end.max(span.end);
            held += span.length();
        } else if facts.is_lock_wait && is_acquiring[facts.activity] {
            waited += span.length();
        }
    }
    let in_use = last_end.saturating_sub(first_start).max(1) as f64;
    let utilisation = held as f64 / in_use;
    if held == 0 || utilisation > MAX_UTILISATION {
        return;
    }
    let is_saturated =
        utilisation >= SATURATED_UTILISATION && waited as f64 / in_use >= SATURATED_WAITING;
    let lock = model.locks.len();
    model.locks.push(Lock {
        capacity: if is_saturated { utilisation } else { 1.0 },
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
