//! Small profiles for unit tests, here and in the crates that build on this one.

use super::{
    Accuracy, Attribution, Builder, Combine, Count, FileOffset, Frame, Key, Metric, Module,
    ModuleId, Names, Period, Place, Profile, Run, StackId, Thread, ThreadId, Timeline, Unit,
};
use std::time::Duration;

/// A millisecond in nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;

/// Returns the metric of a timer that takes a sample each millisecond.
pub fn ticks() -> Metric {
    let accuracy = Accuracy::Sampled(Period::Nanoseconds(MILLISECOND));
    Metric {
        accuracy,
        ..Metric::exact("ticks", Unit::named("samples"))
    }
}

/// Returns a metric of allocated bytes.
pub fn bytes() -> Metric {
    Metric {
        attribution: Attribution::AllocationSite,
        ..Metric::exact("bytes", Unit::Bytes)
    }
}

/// Returns a metric of a heap's peak.
pub fn peak() -> Metric {
    Metric {
        name: "peak".to_owned(),
        combine: Combine::Maximum,
        ..bytes()
    }
}

/// Builds a profile from stacks that are written as text.
pub struct Example {
    /// The builder, for whatever the methods here do not cover.
    pub builder: Builder,
    names: Names,
    thread: ThreadId,
    time: u64,
}

impl Example {
    /// Starts a run of ten seconds, with callers and a timeline. All of `metrics` are in the
    /// margin.
    pub fn of(metrics: &[Metric]) -> Self {
        let elapsed = Some(Duration::from_secs(10));
        let timeline = Some(Timeline::default());
        let run = Run {
            has_callers: true,
            sees_kernel: true,
            elapsed,
            timeline,
            ..Run::default()
        };
        let mut profile = Profile::of_run(run, metrics.to_vec(), (0..metrics.len()).collect());
        let thread = profile.threads.push(Thread {
            pid: 1,
            tid: 1,
            name: "app".into(),
            process: "app".into(),
            process_id: None,
        });
        Self {
            names: Names::of(&profile),
            builder: Builder::new(profile),
            thread,
            time: 0,
        }
    }

    /// Changes the run.
    pub fn with(mut self, change: impl FnOnce(&mut Run)) -> Self {
        change(self.builder.run());
        self
    }

    /// Adds a thread, in which the later values are counted.
    pub fn thread(mut self, (pid, process): (u32, &str), (tid, name): (u32, &str)) -> Self {
        self.thread = self.builder.profile.threads.push(Thread {
            pid,
            tid,
            name: name.into(),
            process: process.into(),
            process_id: None,
        });
        self
    }

    /// Sets the time at which the later values are counted.
    pub fn at(self, milliseconds: u64) -> Self {
        Self {
            time: milliseconds * MILLISECOND,
            ..self
        }
    }

    /// Returns the stack that `spelling` describes. Frames are spelt `FUNCTION@FILE:LINE`,
    /// innermost first. `<` leads to a caller, and a space leads to the function that a frame is
    /// inlined in.
    pub fn stack(&mut self, spelling: &str) -> StackId {
        let module = Module::new("ab".to_owned(), true, "/home/app".into());
        let module = self.builder.module(&module);
        let mut stack = None;
        for frames in spelling.rsplit('<').map(str::trim) {
            let offset = FileOffset(crc32fast::hash(frames.as_bytes()).into());
            let location = self.builder.location(module, offset, None);
            let frames = frames.split(' ').map(|frame| self.frame(module, frame));
            self.builder.profile.locations[location].frames = frames.collect();
            stack = Some(self.builder.stack(stack, location));
        }
        stack.unwrap()
    }

    fn frame(&mut self, module: ModuleId, spelling: &str) -> Frame {
        let parts: Vec<&str> = spelling.split(['@', ':']).collect();
        let [function, file, line] = parts[..] else {
            panic!("{spelling} is not spelt FUNCTION@FILE:LINE")
        };
        let profile = &mut self.builder.profile;
        Frame {
            function: Some(self.names.function_named(profile, function)),
            file: Some(self.names.file(profile, module, file.as_bytes(), None)),
            line: line.parse().unwrap(),
        }
    }

    /// Adds one value for each metric. `place` is the spelling of a stack, or `kernel`. Each value
    /// has the variance of a single sample.
    pub fn add(mut self, place: &str, values: &[u64]) -> Self {
        let place = if place == "kernel" {
            Place::Kernel
        } else {
            Place::Stack(self.stack(place))
        };
        for (metric, &amount) in values.iter().enumerate() {
            let count = Count {
                amount,
                variance: (amount as f64).powi(2),
                time: Some(self.time),
            };
            self.builder
                .add(Key::of(place, Some(self.thread)), metric, count);
        }
        self
    }

    /// Returns the profile, and panics if it is not valid.
    pub fn finish(self) -> Profile {
        let profile = self.builder.finish();
        assert_eq!(profile.validate(), Ok(()));
        profile
    }
}
