//! How long a large profile takes to open in the viewer, and to answer.

use super::{Bench, measure::whole, row};
use crate::{shell, test};
use anyhow::{Result, anyhow, ensure};
use std::path::Path;

pub fn large_profiles(bench: &Bench) -> Result<()> {
    test::install_browser()?;
    let mut forest = bench.lineheat();
    whole(
        forest
            .args([
                "-g",
                "--stack-size=2",
                "-etimer.hz(9999)",
                "--save=forest.saved",
                "--",
            ])
            .arg(bench.compile("forest")?),
    )?;
    browse(
        bench,
        Path::new("forest.saved"),
        "one thread",
        "timer.hz(9999)",
    )?;

    // It takes ten minutes to record, so it is kept outside the scratch space.
    let grove = shell::target_dir().join("grove.saved");
    if !grove.exists() {
        whole(
            bench
                .lineheat()
                .args(["--wall", "--save"])
                .arg(&grove)
                .arg("--")
                .arg(bench.compile("grove")?),
        )?;
    }
    browse(bench, &grove, "64 threads for 10 minutes", "wall_ns")
}

fn browse(bench: &Bench, profile: &Path, subject: &str, metric: &str) -> Result<()> {
    let folded = ["--format=folded", "-o-", "--no-focus", "--metric", metric];
    let stacks = shell::read(bench.lineheat().arg("export").arg(profile).args(folded))?
        .lines()
        .count();
    ensure!(
        stacks >= 100_000,
        "the profile has only {stacks} distinct stacks"
    );
    whole(
        bench
            .lineheat()
            .arg("view")
            .arg(profile)
            .args(["-o", "page.html"]),
    )?;
    let script = shell::root().join("xtask/programs/open-page.mjs");
    let figures: [_; 4] = bench.repeat(|| {
        let printed = shell::read(
            bench
                .command("node")
                .arg(&script)
                .args(["page.html", metric]),
        )?;
        let seconds = printed
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        seconds
            .try_into()
            .map_err(|_| anyhow!("the browser's script printed {printed}"))
    })?;
    let aims = [
        ("opening", 2.0, Some(1.0)),
        ("opening, CPU time", 2.0, None),
        ("a zoom", 0.1, Some(1.0)),
        ("a range", 0.1, Some(1.0)),
    ];
    for (seconds, (action, aim, target)) in figures.iter().zip(aims) {
        let figure = format!("Viewer, {stacks} stacks of {subject}: {action}");
        row(
            &figure,
            "s",
            seconds,
            ("the aim", &vec![aim; seconds.len()]),
            target,
        );
    }
    Ok(())
}
