//! Attributing a sample to one frame of its stack. The metric's rule and `--skip` apply first, and then the focus.
//!
//! No frame is ever changed. Each step only says how many of a stack's innermost frames to pass over.

use super::compiler_made;
use lineheat_model::profile::{
    Attribution, FileId, FocusRules, Frame, FunctionId, Location, LocationId, ModuleId, Profile,
    SourceFile, StackId, Table, library, names_function, path,
};

/// One frame of a stack, real or inlined, with the location that it belongs to.
#[derive(Clone, Copy)]
pub struct Site {
    /// The location, which holds one real frame and the frames that are inlined in it.
    pub location: LocationId,
    /// The frame's index among the frames of its location.
    pub depth: usize,
    /// The module of the location.
    pub module: ModuleId,
    /// The function and the line.
    pub frame: Frame,
}

/// The frames of a stack from one of them outward.
#[derive(Clone, Copy)]
pub struct Suffix {
    /// The stack whose innermost location holds the first frame.
    pub stack: StackId,
    /// The number of inlined frames of that location that are passed over.
    pub inlined: u32,
    /// Whether the frames go on beyond that location.
    pub has_callers: bool,
}

impl Suffix {
    /// Returns all the frames of a stack.
    pub fn whole(stack: StackId) -> Self {
        Self {
            stack,
            inlined: 0,
            has_callers: true,
        }
    }

    /// Returns the frames, innermost first. There is always at least one.
    pub fn sites(self, profile: &Profile) -> impl Iterator<Item = Site> {
        let max_locations = if self.has_callers { usize::MAX } else { 1 };
        let locations = profile.walk(self.stack).take(max_locations);
        let sites = locations.flat_map(|location| {
            let Location { module, frames, .. } = &profile.locations[location];
            frames.iter().enumerate().map(move |(depth, &frame)| Site {
                location,
                depth,
                module: *module,
                frame,
            })
        });
        sites.skip(self.inlined as usize)
    }
}

/// Finds the innermost frame that may take a cost. Skipped functions may not, nor may the allocator's wrappers if the
/// cost is memory.
pub struct Attributor(Table<LocationId, Option<Candidate>>);

/// The innermost frame of one location that may take a cost.
#[derive(Clone, Copy)]
struct Candidate {
    /// The number of frames before it, which are wrappers or skipped functions that were inlined.
    inlined: u32,
    /// Whether the frame has no file although its module has lines. Such code is most likely a library that was
    /// linked in, so a caller makes a better allocation site.
    is_likely_library: bool,
}

impl Attributor {
    /// `skip` holds the patterns of `--skip`.
    pub fn of(profile: &Profile, rule: Attribution, skip: &[impl AsRef<str>]) -> Self {
        let is_skipped: Table<FunctionId, bool> = profile.functions.map(|function| {
            skip.iter()
                .any(|pattern| names_function(pattern.as_ref(), function))
        });
        let is_memory = rule == Attribution::AllocationSite;
        let mut has_lines = profile.modules.map(|_| false);
        for location in profile.locations.iter() {
            has_lines[location.module] |= location.is_resolved();
        }
        Self(profile.locations.map(|location| {
            let may_take_cost = |frame: &Frame| {
                let skipped = frame.function.is_some_and(|function| is_skipped[function]);
                !(skipped || (is_memory && is_wrapper(profile, location.module, frame)))
            };
            let inlined = location.frames.iter().position(may_take_cost)?;
            let has_file = location
                .frames
                .iter()
                .any(|frame| frame.file.is_some() && may_take_cost(frame));
            Some(Candidate {
                inlined: inlined as u32,
                is_likely_library: is_memory && has_lines[location.module] && !has_file,
            })
        }))
    }

    /// Returns the frames from the attributed one outward. Returns `None` if no frame may take the cost, as when the
    /// runtime allocates for itself.
    pub fn find(&self, profile: &Profile, stack: StackId) -> Option<Suffix> {
        let mut fallback = None;
        for node in profile.nodes(stack) {
            let Some(candidate) = self.0[profile.stacks[node].location] else {
                continue;
            };
            let frames = Suffix {
                stack: node,
                inlined: candidate.inlined,
                has_callers: true,
            };
            if !candidate.is_likely_library {
                return Some(frames);
            }
            fallback.get_or_insert(frames);
        }
        fallback
    }
}

fn is_wrapper(profile: &Profile, module: ModuleId, frame: &Frame) -> bool {
    let source = frame.file.map(|file| &profile.files[file].path[..]);
    library::is_wrapper(
        &profile.modules[module],
        profile.function_name(frame.function),
        source,
    )
}

/// The files whose lines take over the cost of the other code that they call. By default there are none.
#[derive(Clone, Default)]
pub struct Focus(Option<FocusedCode>);

#[derive(Clone)]
struct FocusedCode {
    files: Table<FileId, bool>,
    /// The functions that the compiler wrote into those files. They count as other code.
    compiler_made: Table<FunctionId, bool>,
}

/// The frame that a sample is attributed to under a [`Focus`].
#[derive(Clone, Copy)]
pub struct AttributedFrame {
    /// The innermost frame in focus, or the innermost of all if none is in focus.
    pub site: Site,
    /// The frame that `site` called, if the focus moved the cost.
    pub callee: Option<Site>,
    /// The number of frames that the focus passed over.
    pub frames_beneath: usize,
}

impl Focus {
    /// Puts in focus the files that were compiled or found under the rules' directories, and the user's own files if
    /// the rules ask for them.
    pub fn of(profile: &Profile, rules: &FocusRules) -> Self {
        let is_under_directories = |file: &[u8]| {
            rules
                .directories
                .iter()
                .any(|directory| path::strip_prefix(file, directory).is_some())
        };
        Self::on(profile, |file| {
            (rules.own && file.is_own == Some(true))
                || is_under_directories(&file.path)
                || file
                    .found_at
                    .as_ref()
                    .is_some_and(|found| is_under_directories(&path::normalize(found)))
        })
    }

    /// Puts in focus the files that were [marked](crate::query::own_code) as the user's own.
    pub fn on_own_code(profile: &Profile) -> Self {
        Self::on(profile, |file| file.is_own == Some(true))
    }

    /// Follows the profile's rules if they put any file in focus, and otherwise puts the user's own files in focus.
    pub fn by_rules_or_on_own_code(profile: &Profile) -> Self {
        let by_rules = Self::of(profile, &profile.focus);
        if by_rules.is_empty() {
            Self::on_own_code(profile)
        } else {
            by_rules
        }
    }

    fn on(profile: &Profile, is_in_focus: impl Fn(&SourceFile) -> bool) -> Self {
        let files = profile.files.map(is_in_focus);
        let has_any = files.iter().any(|&is_in_focus| is_in_focus);
        Self(has_any.then(|| FocusedCode {
            compiler_made: compiler_made::find(profile, &files),
            files,
        }))
    }

    /// Whether no file is in focus, so that no cost moves.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a file is in focus.
    pub fn holds(&self, file: FileId) -> bool {
        self.0.as_ref().is_some_and(|code| code.files[file])
    }

    /// Whether a function is in a file in focus, but was written by the compiler.
    pub fn is_compiler_made(&self, function: FunctionId) -> bool {
        self.0
            .as_ref()
            .is_some_and(|code| code.compiler_made[function])
    }

    /// Whether a frame is on a line that was written in a file in focus.
    pub fn holds_site(&self, site: Site) -> bool {
        let frame = site.frame;
        frame
            .source_line()
            .is_some_and(|(file, _)| self.holds(file))
            && !frame.function.is_some_and(|id| self.is_compiler_made(id))
    }

    /// Whether any of `frames` is in focus.
    pub fn holds_any(&self, profile: &Profile, frames: Suffix) -> bool {
        !self.is_empty() && frames.sites(profile).any(|site| self.holds_site(site))
    }

    /// Returns the frame that takes a cost at `frames`. Every stack of a valid profile has one.
    pub fn attribute(&self, profile: &Profile, frames: Suffix) -> Option<AttributedFrame> {
        if !self.is_empty() {
            let mut callee = None;
            for (frames_beneath, site) in frames.sites(profile).enumerate() {
                if self.holds_site(site) {
                    return Some(AttributedFrame {
                        site,
                        callee,
                        frames_beneath,
                    });
                }
                callee = Some(site);
            }
        }
        let site = frames.sites(profile).next()?;
        Some(AttributedFrame {
            site,
            callee: None,
            frames_beneath: 0,
        })
    }

    /// Returns the frames from the [attributed](Self::attribute) one outward.
    pub fn sites<'a>(
        &self,
        profile: &'a Profile,
        frames: Suffix,
    ) -> impl Iterator<Item = Site> + use<'a> {
        let frames_beneath = if self.is_empty() {
            0
        } else {
            self.attribute(profile, frames)
                .map_or(0, |attributed| attributed.frames_beneath)
        };
        frames.sites(profile).skip(frames_beneath)
    }
}
