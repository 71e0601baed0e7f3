//! Which frame of a stack pays. A metric's rule and `--skip` are applied first, and then the focus.
//!
//! Neither edits a frame. Both only say how many of a stack's innermost frames to pass over.

use crate::query::Site;
use lineheat_model::profile::{
    Attribution, FileId, FocusRules, Frame, Location, LocationId, Profile, SourceFile, StackId,
    Table, library, names_function, path,
};

/// The frames of a stack from one of them outward.
#[derive(Clone, Copy)]
pub struct Suffix {
    pub stack: StackId,
    /// How many frames of the stack's own location are passed over.
    pub inlined: u32,
    /// Whether it goes on beyond that location.
    pub has_callers: bool,
}

impl Suffix {
    pub fn whole(stack: StackId) -> Self {
        Self {
            stack,
            inlined: 0,
            has_callers: true,
        }
    }

    /// Innermost first. There is always one.
    pub fn sites(self, profile: &Profile) -> impl Iterator<Item = Site> {
        let locations =
            profile
                .walk(self.stack)
                .take(if self.has_callers { usize::MAX } else { 1 });
        let sites = locations.flat_map(|id| {
            let Location { module, frames, .. } = &profile.locations[id];
            (0..).zip(frames).map(move |(depth, &frame)| Site {
                location: id,
                depth,
                module: *module,
                frame,
            })
        });
        sites.skip(self.inlined as usize)
    }
}

/// The frames that may pay: not the functions that are skipped, and for memory not the allocator's wrappers.
pub struct Attributor(Table<LocationId, Option<Requester>>);

#[derive(Clone, Copy)]
struct Requester {
    /// The wrappers that are inlined in it.
    inlined: u32,
    /// In a module with lines, code without any is most likely a library that was linked in.
    is_doubtful: bool,
}

impl Attributor {
    pub fn of(profile: &Profile, rule: Attribution, skip: &[impl AsRef<str>]) -> Self {
        let skipped = profile.functions.map(|function| {
            skip.iter()
                .any(|pattern| names_function(pattern.as_ref(), function))
        });
        let is_memory = rule == Attribution::AllocationSite;
        let mut has_lines = profile.modules.map(|_| false);
        for location in profile
            .locations
            .iter()
            .filter(|location| location.is_resolved())
        {
            has_lines[location.module] = true;
        }
        Self(profile.locations.map(|Location { module, frames, .. }| {
            let may_request = |frame: &Frame| {
                let source = frame.file.map(|file| &profile.files[file].path[..]);
                let name = profile.function_name(frame.function);
                let is_wrapper =
                    is_memory && library::is_wrapper(&profile.modules[*module], name, source);
                !is_wrapper && !frame.function.is_some_and(|function| skipped[function])
            };
            let inlined = frames.iter().position(may_request)? as u32;
            let has_file = frames
                .iter()
                .any(|frame| frame.file.is_some() && may_request(frame));
            Some(Requester {
                inlined,
                is_doubtful: is_memory && has_lines[*module] && !has_file,
            })
        }))
    }

    /// `None` for what the runtime allocates for itself.
    pub fn find(&self, profile: &Profile, stack: StackId) -> Option<Suffix> {
        let candidates = || {
            profile
                .nodes(stack)
                .filter_map(|id| Some((id, self.0[profile.stacks[id].location]?)))
        };
        let (stack, requester) = candidates()
            .find(|(_, found)| !found.is_doubtful)
            .or_else(|| candidates().next())?;
        Some(Suffix {
            stack,
            inlined: requester.inlined,
            has_callers: true,
        })
    }
}

/// The files in focus. By default none is, and no cost moves.
#[derive(Default)]
pub struct Focus(Option<Table<FileId, bool>>);

impl Focus {
    /// The user's own files if the rules say so, and those that were compiled or found under their directories.
    pub fn of(
        profile: &Profile,
        FocusRules {
            own, directories, ..
        }: &FocusRules,
    ) -> Self {
        let is_under = |file: &[u8]| {
            directories
                .iter()
                .any(|directory| path::strip_prefix(file, directory).is_some())
        };
        Self::on(profile, |file| {
            (*own && file.is_own == Some(true))
                || is_under(&file.path)
                || file
                    .found_at
                    .as_ref()
                    .is_some_and(|at| is_under(&path::normalize(at)))
        })
    }

    pub fn on_own_code(profile: &Profile) -> Self {
        Self::on(profile, |file| file.is_own == Some(true))
    }

    fn on(profile: &Profile, is_in_focus: impl Fn(&SourceFile) -> bool) -> Self {
        Self(
            Some(profile.files.map(is_in_focus))
                .filter(|files| files.iter().any(|&is_in_focus| is_in_focus)),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn holds(&self, file: FileId) -> bool {
        self.0.as_ref().is_some_and(|files| files[file])
    }

    /// The frame that would pay for a cost at this stack.
    pub fn payer(&self, profile: &Profile, stack: StackId) -> Option<Site> {
        self.sites(profile, Suffix::whole(stack)).next()
    }

    pub fn holds_site(&self, site: Site) -> bool {
        site.frame
            .source_line()
            .is_some_and(|(file, _)| self.holds(file))
    }

    /// The frames from the innermost one in focus outward, or all of them if none is.
    pub fn sites<'a>(
        &self,
        profile: &'a Profile,
        frames: Suffix,
    ) -> impl Iterator<Item = Site> + use<'a> {
        let charged = if self.is_empty() {
            None
        } else {
            frames.sites(profile).position(|site| self.holds_site(site))
        };
        frames.sites(profile).skip(charged.unwrap_or(0))
    }
}
