//! Writing a profile in other tools' formats.
//!
//! An export holds the cost that has a stack. pprof and callgrind files give the rest in comments.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod pprof;

use crate::{console::printable, pprof::Comment};
use lineheat_analysis::query::{Site, View, namesakes};
use lineheat_model::profile::{Accuracy, FileId, FunctionId, Module, Profile, Table, path};

/// The name of the outermost frame of a truncated stack. It is documented, and scripts match it.
const TRUNCATED: &str = "[cut]";

/// The names of frames, for the formats that know a function by its name alone. Each name fits on one line.
struct FrameNames<'a> {
    profile: &'a Profile,
    labels: Table<FunctionId, String>,
}

impl<'a> FrameNames<'a> {
    fn of(profile: &'a Profile) -> Self {
        Self {
            profile,
            labels: namesakes::distinct_labels(profile).map(printable),
        }
    }

    fn name(&self, site: Site) -> String {
        match site.frame.function {
            Some(function) => self.labels[function].clone(),
            None => module_as_function(&self.profile.modules[site.module]),
        }
    }
}

/// The name of a frame whose function is not known, which is its module's name in brackets.
fn module_as_function(module: &Module) -> String {
    if module.stands_for().is_some() {
        // The path of such a module, as `[kernel]`, has brackets already.
        printable(&module.path)
    } else {
        format!("[{}]", printable(module.name()))
    }
}

/// The path at which another tool is likeliest to find the file.
fn path_of(profile: &Profile, file: FileId) -> String {
    let file = &profile.files[file];
    match &file.found_at {
        Some(found) => printable(path::normalize(found)),
        None => printable(&file.path),
    }
}

/// A comment that names the lines whose counts are in doubt, since no format can mark a value.
fn doubtful_lines(profile: &Profile) -> Option<String> {
    let mut lines = Vec::new();
    for ((file, line), flow) in profile.flow_by_line() {
        if flow.is_doubtful {
            let file_name = printable(path::file_name(&profile.files[file].path));
            lines.push(format!("{file_name}:{line}"));
        }
    }
    if lines.is_empty() {
        return None;
    }
    Some(format!(
        "in optimised code, these lines' counts may not be the source's: {}",
        lines.join(", ")
    ))
}

/// The facts that the formats have no fields for: the cost without a stack, estimates, and warnings.
fn comments(profile: &Profile, view: &View) -> Vec<String> {
    let mut comments = Vec::new();
    for (index, metric) in profile.metrics.iter().enumerate() {
        let unplaced = [&view.kernel, &view.unknown, &view.lost].map(|amounts| amounts[index]);
        if unplaced != [0; 3] {
            comments.push(Comment::Unplaced(metric.name.clone(), unplaced).to_string());
        }
        if let Accuracy::Estimated { sample_bytes } = metric.accuracy {
            comments.push(Comment::ByBytes(metric.name.clone(), sample_bytes).to_string());
        }
    }
    comments.extend(doubtful_lines(profile));
    if profile.runs.iter().any(|run| run.is_incomplete) {
        comments.push(Comment::Incomplete.to_string());
    }
    for warning in profile.warnings() {
        comments.push(Comment::Warning(warning.to_owned()).to_string());
    }
    comments.into_iter().map(printable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pprof as message;
    use lineheat_analysis::query::Selection;
    use lineheat_model::profile::{
        Function,
        example::{Example, ticks},
    };
    use prost::Message;
    use std::io::{self, Read, Write};

    /// Exports a profile in which a `static run()` calls another, which calls one of two overloads.
    fn export(write: impl Fn(&mut dyn Write, &Profile, &View) -> io::Result<()>) -> Vec<u8> {
        let mut profile = Example::of(&[ticks()])
            .add("area@/c.cpp:11 < run2@/b.c:21 < run@/a.c:31", &[3])
            .finish();
        for function in profile.functions.iter_mut() {
            let declared = |name, file: &str, start_line| Function {
                file: Some(file.into()),
                start_line,
                ..Function::named(name)
            };
            *function = match function.name.as_str() {
                "run" => declared("run", "/a.c", 30),
                "run2" => declared("run", "/b.c", 20),
                _ => Function {
                    linkage_name: Some("_Z4areai".to_owned()),
                    parameters: Some("(int)".to_owned()),
                    ..declared("area", "/c.cpp", 10)
                },
            };
        }
        let mut bytes = Vec::new();
        write(
            &mut bytes,
            &profile,
            &View::of(&profile, &Selection::default()),
        )
        .unwrap();
        bytes
    }

    #[test]
    fn formats_with_names_alone_tell_namesakes_apart() {
        assert_eq!(export(folded::write), b"run (a.c);run (b.c);area(int) 3\n");
        let firefox =
            export(|out, profile, view| firefox::write(out, profile, view, &Selection::default()));
        for bytes in [export(callgrind::write), firefox] {
            let text = String::from_utf8(bytes).unwrap();
            for name in ["run (a.c)", "run (b.c)", "area(int)"] {
                assert!(text.contains(name), "no {name} in {text}");
            }
        }
    }

    #[test]
    fn pprof_has_each_functions_linkage_name_file_and_start_line() {
        let audience = pprof::Audience::Person(&|_| None);
        let packed = export(|out, profile, view| pprof::write(out, profile, view, audience));
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_end(&mut bytes)
            .unwrap();
        let decoded = message::Profile::decode(&bytes[..]).unwrap();
        let describe = |function: &message::Function| {
            let [name, system_name, file] =
                [function.name, function.system_name, function.file_name]
                    .map(|index| String::from_utf8_lossy(&decoded.strings[index as usize]));
            format!("{name} [{system_name}] {file}:{}", function.start_line)
        };
        assert_eq!(
            Vec::from_iter(decoded.functions.iter().map(describe)),
            [
                "area(int) [_Z4areai] /c.cpp:10",
                "run [] /b.c:20",
                "run [] /a.c:30"
            ]
        );
    }
}
