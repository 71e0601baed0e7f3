//! Small profiles for unit tests.

use super::{
    Accuracy, Attribution, Builder, Combine, Count, FileOffset, Frame, Key, Metric, Module, Names,
    Period, Place, Profile, Run, StackId, Thread, ThreadId, Timeline, Unit,
};
use std::time::Duration;

pub const MILLISECOND: u64 = 1_000_000;

pub fn ticks() -> Metric {
    let accuracy = Accuracy::Sampled(Period::Nanoseconds(MILLISECOND));
    Metric {
        accuracy,
        ..Metric::exact("ticks", Unit::named("samples"))
    }
}

pub fn bytes() -> Metric {
    Metric {
        attribution: Attribution::AllocationSite,
        ..Metric::exact("bytes", Unit::Bytes)
    }
}

pub fn peak() -> Metric {
    Metric {
        name: "peak".to_owned(),
        combine: Combine::Maximum,
        ..bytes()
    }
}

pub struct Example {
    pub builder: Builder,
    names: Names,
    thread: ThreadId,
    time: u64,
}

impl Example {
    /// A run of ten seconds with callers and a timeline. All of `metrics` are in the margin.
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

    pub fn with(mut self, change: impl FnOnce(&mut Run)) -> Self {
        change(self.builder.run());
        self
    }

    /// What follows is counted in this thread.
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

    /// What follows is counted at this time.
    pub fn at(self, milliseconds: u64) -> Self {
        Self {
            time: milliseconds * MILLISECOND,
            ..self
        }
    }

    /// Frames are spelt `FUNCTION@FILE:LINE`, innermost first. `<` leads to a caller, and a space to
    /// the function that a frame is inlined in.
    pub fn stack(&mut self, spelling: &str) -> StackId {
        let Self { builder, names, .. } = self;
        let module = builder.module(&Module::new("ab".to_owned(), true, "/home/app".into()));
        let stack = spelling
            .rsplit('<')
            .map(str::trim)
            .fold(None, |caller, frames| {
                let location = builder.location(
                    module,
                    FileOffset(crc32fast::hash(frames.as_bytes()).into()),
                    None,
                );
                let profile = &mut builder.profile;
                let frame = |frame: &str| {
                    let [function, file, line] = frame.split(['@', ':']).collect::<Vec<_>>()[..]
                    else {
                        panic!("{frame}")
                    };
                    let function = names.function_named(profile, function);
                    let file = names.file(profile, module, file.as_bytes(), None);
                    Frame {
                        function: Some(function),
                        file: Some(file),
                        line: line.parse().unwrap(),
                    }
                };
                profile.locations[location].frames = frames.split(' ').map(frame).collect();
                Some(builder.stack(caller, location))
            });
        stack.unwrap()
    }

    /// `place` is a stack, or `kernel`. Each value is taken for one sample, as far as variances go.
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

    pub fn finish(self) -> Profile {
        let profile = self.builder.finish();
        assert_eq!(profile.validate(), Ok(()));
        profile
    }
}
