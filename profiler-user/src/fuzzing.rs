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
use lineheat_analysis::query::{self, Focus, Merger, Selection, View};
use lineheat_model::{
    profile::{path, text},
    store,
};
use std::{
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use crate::sources::memtrace::fuzz as trace;

pub fn events(data: &[u8]) {
    let _ = events::parse_list(&String::from_utf8_lossy(data), |_| true);
}

/// What the kernel and profiled processes say.
pub fn kernel(data: &[u8]) {
    perf::records::time(data);
    if let Some(perf::records::Record::Sample(mut sample)) = perf::records::parse(data) {
        sample
            .rest
            .user_registers::<{ crate::unwind::PERF_REGISTERS }>();
        sample.rest.user_stack();
    }
    procfs::executable_mappings(data).count();
    symbolize::perf_map::look_up(data, &[1, 0x10, u64::MAX]);
}

/// Source text, paths and symbols.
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
    addresses.first().inspect(|&&first| {
        drop((
            elf.plt_target(ElfAddr(first)),
            elf.listing(first..first.saturating_add(64)),
        ))
    });
    Symbols::of([&elf]);
    if let Ok(info) = symbolize::dwarf::DebugInfo::new(&DebugFiles::default(), &elf) {
        info.frames(&addresses);
    }
}

/// A file of perf's or of pprof's.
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

/// A saved profile, whole or just its unpacked body, and all that is made of one.
pub fn profile(data: &[u8]) {
    let decoded = || (1..=2).find_map(|version| store::decode(version, data).ok());
    let Some(profile) = store::read(data).ok().or_else(decoded) else {
        return;
    };
    let mut view = View::of(&profile, &Selection::default());
    let out = &mut io::sink();
    view.focus = Focus::on_own_code(&profile);
    let report = Report::new(&profile, &view);
    let screen = render::paint::Screen {
        is_terminal: true,
        has_color: false,
        width: Some(60),
        height: None,
    };
    for write in [export::callgrind::write, export::folded::write] {
        write(out, &profile, &view).unwrap();
    }
    export::pprof::write(
        out,
        &profile,
        &view,
        export::pprof::Reader::Person(&|_| None),
    )
    .unwrap();
    render::page::Page::new(&profile, &Selection::default())
        .write(out, &Default::default())
        .unwrap();
    render::json::write(out, &report)
        .and(render::summary::write(out, screen, &report))
        .unwrap();
    let options = listing::Options {
        context: Some(1),
        totals: true,
        ..Default::default()
    };
    listing::TerminalListing::new(&report, &options, screen)
        .write(out)
        .unwrap();
    for listing in listing::Listing::all(&report, &options) {
        listing.write_plain(out).unwrap();
    }
    let mut merger = Merger::default();
    if merger
        .add(profile.clone())
        .and_then(|()| merger.add(profile.clone()))
        .is_err()
    {
        return;
    }
    let merged = merger.finish();
    let late = Selection {
        from: Some(Duration::from_millis(20)),
        ..Selection::default()
    };
    if let Ok(diff) = analysis::diff::diff(
        (&profile, &view),
        (&merged, &View::of(&merged, &late)),
        analysis::diff::Total::Metric,
    ) {
        render::diff::Text {
            diff: &diff,
            screen,
            context: 2,
        }
        .write(out, render::Format::Text)
        .unwrap();
    }
}
