//! Measures how long the viewer takes to open a large profile, and to respond to the user.

use super::{Bench, measure::whole_run};
use crate::{shell, test};
use anyhow::{Result, bail, ensure};
use std::path::Path;

/// The times that `open-page.mjs` prints, in seconds.
struct PageTimes {
    opening: f64,
    opening_cpu: f64,
    zoom: f64,
    range: f64,
}

pub fn large_profiles(bench: &Bench) -> Result<()> {
    test::install_browser()?;
    whole_run(
        bench
            .lineheat()
            .args(["-g", "--stack-size=2", "-etimer.hz(9999)"])
            .args(["--save=forest.saved", "--"])
            .arg(bench.compile("forest")?),
    )?;
    let one_thread = Path::new("forest.saved");
    measure_page(bench, one_thread, "one thread", "timer.hz(9999)")?;

    // This profile takes ten minutes to record, so it is kept outside the scratch directory.
    let many_threads = shell::target_dir().join("grove.saved");
    if !many_threads.exists() {
        whole_run(
            bench
                .lineheat()
                .args(["--wall", "--save"])
                .arg(&many_threads)
                .arg("--")
                .arg(bench.compile("grove")?),
        )?;
    }
    measure_page(bench, &many_threads, "64 threads for 10 minutes", "wall_ns")
}

fn measure_page(bench: &Bench, profile: &Path, subject: &str, metric: &str) -> Result<()> {
    let stacks = count_distinct_stacks(bench, profile, metric)?;
    ensure!(
        stacks >= 100_000,
        "the profile has only {stacks} distinct stacks"
    );
    whole_run(
        bench
            .lineheat()
            .arg("view")
            .arg(profile)
            .args(["-o", "page.html"]),
    )?;
    let rounds = bench.repeat(|| open_page(bench, metric))?;
    let print_row = |action: &str, seconds: fn(&PageTimes) -> f64| {
        let label = format!("Viewer, {stacks} stacks of {subject}: {action}");
        rounds.figure(&label, "s", seconds).print();
    };
    print_row("opening", |times| times.opening);
    print_row("opening, CPU time", |times| times.opening_cpu);
    print_row("a zoom", |times| times.zoom);
    print_row("a range", |times| times.range);
    Ok(())
}

fn count_distinct_stacks(bench: &Bench, profile: &Path, metric: &str) -> Result<usize> {
    let flags = ["--format=folded", "-o-", "--no-focus", "--metric", metric];
    let folded = shell::read(bench.lineheat().arg("export").arg(profile).args(flags))?;
    Ok(folded.lines().count())
}

/// Opens `page.html` in a headless browser.
fn open_page(bench: &Bench, metric: &str) -> Result<PageTimes> {
    let script = shell::root().join("xtask/programs/open-page.mjs");
    let printed = shell::read(
        bench
            .command("node")
            .arg(script)
            .args(["page.html", metric]),
    )?;
    let seconds = printed
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let [opening, opening_cpu, zoom, range] = seconds[..] else {
        bail!("the browser's script printed {printed}");
    };
    Ok(PageTimes {
        opening,
        opening_cpu,
        zoom,
        range,
    })
}
