//! Entry points for the fuzz targets in `.fuzz`, one for each parser.

use crate::{
    elf::{ElfAddr, ElfFile, Symbols},
    export,
    kernel::perf,
    locate::{DebugFiles, Finder, SearchPaths},
    process::procfs,
    render::{self, Report, listing},
    signals::Signals,
    sources::{import, sampling::events},
    symbolize,
};
use lineheat_analysis::query::{
    Focus, Merger, Selection, View,
    diff::{self, DiffInput, Total},
};
use lineheat_analysis::query::{gains::ranking::rank_by_gain, hotspots::Hotspots};
use lineheat_model::{
    profile::{Profile, path, text},
    store,
};
use std::{
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use crate::sources::memtrace::fuzz as trace;

/// Parses a list of events, as `-e` takes it.
pub fn events(data: &[u8]) {
    let _ = events::parse_list(&String::from_utf8_lossy(data), |_| true);
}

/// Parses the input as a perf record, as `/proc/PID/maps`, and as a JIT compiler's perf map.
pub fn kernel(data: &[u8]) {
    perf::records::time(data);
    if let Some(perf::records::Record::Sample(mut sample)) = perf::records::parse(data) {
        // The input also chooses which fields the rest of the sample has.
        let layout = perf::SampleLayout {
            sample_type: sample.rest.u64().unwrap_or(0),
            read_format: sample.rest.u64().unwrap_or(0),
            branch_sample_type: sample.rest.u64().unwrap_or(0),
            sample_regs_user: crate::unwind::PERF_REGISTER_MASK,
            sample_id_all: true,
        };
        layout.parse_data(sample.rest);
    }
    procfs::executable_mappings(data).count();
    symbolize::perf_map::look_up(data, &[1, 0x10, u64::MAX]);
}

/// Treats the input as source text, as a path, and as a symbol.
pub fn text(data: &[u8]) {
    assert_eq!(text::lines(b"a.c", data).concat(), data);
    assert!(!listing::shown(data).contains(char::is_control));
    assert_eq!(
        path::normalize(&path::normalize(data)),
        path::normalize(data)
    );
    symbolize::demangle::demangle(data);
    lineheat_model::profile::function::brief(&String::from_utf8_lossy(data));
}

/// Reads the input as an ELF file, with its symbols and DWARF.
pub fn elf(data: &[u8]) {
    let Ok(elf) = ElfFile::from_bytes(data.to_vec()) else {
        return;
    };
    let _ = (
        elf.dependencies(),
        elf.debuglink(),
        elf.supplement_link(),
        elf.mini_debuginfo(),
    );
    let mut addresses: Vec<u64> = elf
        .code_ranges()
        .into_iter()
        .flat_map(|range| range.step_by(7).take(50))
        .collect();
    addresses.sort_unstable();
    addresses.dedup();
    if let Some(&first) = addresses.first() {
        let _ = elf.plt_target(ElfAddr(first));
        let _ = elf.listing(first..first.saturating_add(64));
    }
    Symbols::of([&elf]);
    if let Ok(info) = symbolize::dwarf::DebugInfo::new(&DebugFiles::default(), &elf) {
        info.frames(&addresses);
    }
}

/// Imports the input as a perf.data or pprof file.
pub fn import(data: &[u8]) {
    static FINDER: LazyLock<Arc<Finder>> = LazyLock::new(|| {
        Arc::new(Finder::new(
            SearchPaths {
                offline: true,
                ..SearchPaths::default()
            },
            Signals::catch().unwrap(),
        ))
    });
    let source = import::Source {
        finder: Arc::clone(&FINDER),
        name: String::new(),
        written: None,
    };
    let _ = import::read(data, io::Cursor::new(data), &source);
}

const SCREEN: render::paint::Screen = render::paint::Screen {
    is_terminal: true,
    has_color: false,
    width: Some(60),
    height: None,
};

/// Reads the input as a saved profile, or as the unpacked body of one, and makes every output of it.
pub fn profile(data: &[u8]) {
    let decode_body = || (1..=2).find_map(|version| store::decode(version, data).ok());
    let Some(profile) = store::read(data).ok().or_else(decode_body) else {
        return;
    };
    let mut view = View::of(&profile, &Selection::default());
    view.focus = Focus::on_own_code(&profile);
    write_exports(&profile, &view).unwrap();
    write_reports(&profile, &view).unwrap();
    compare_with_own_merge(&profile, &view).unwrap();
}

fn write_exports(profile: &Profile, view: &View) -> io::Result<()> {
    let out = &mut io::sink();
    export::callgrind::write(out, profile, view)?;
    export::folded::write(out, profile, view)?;
    export::pprof::write(
        out,
        profile,
        view,
        export::pprof::Audience::Person(&|_| None),
    )
}

fn write_reports(profile: &Profile, view: &View) -> io::Result<()> {
    let out = &mut io::sink();
    let report = Report::new(profile, view);
    render::page::Page::new(profile, &Selection::default()).write(out, &Default::default())?;
    render::json::write(out, &report)?;
    render::summary::write(out, SCREEN, &report)?;
    let mut hotspots = Hotspots::of(&report.engine, &view.focus);
    rank_by_gain(&report.engine, &view.focus, &mut hotspots, false);
    let options = listing::Options {
        context: Some(1),
        is_inclusive: true,
        ..Default::default()
    };
    for listing in listing::Listing::all(&report, &options) {
        listing.write_plain(out)?;
    }
    listing::TerminalListing::new(&report, &options, SCREEN).write(out)
}

/// Merges the profile with itself, and compares the profile with a part of the result. Either step may refuse it.
fn compare_with_own_merge(profile: &Profile, view: &View) -> io::Result<()> {
    let mut merger = Merger::default();
    for _ in 0..2 {
        if merger.add(profile.clone()).is_err() {
            return Ok(());
        }
    }
    let merged = merger.finish();
    let late_part = Selection {
        from: Some(Duration::from_millis(20)),
        ..Selection::default()
    };
    let merged_view = View::of(&merged, &late_part);
    let inputs = [
        DiffInput { profile, view },
        DiffInput {
            profile: &merged,
            view: &merged_view,
        },
    ];
    let Ok(diff) = diff::diff(inputs, Total::Metric) else {
        return Ok(());
    };
    let _ = diff::calls(inputs, &diff);
    let text = render::diff::Text {
        diff: &diff,
        screen: SCREEN,
        context: 2,
    };
    text.write(&mut io::sink(), render::Format::Text)
}
