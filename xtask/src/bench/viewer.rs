//! How long a large profile takes to open in the viewer.

use super::{Bench, measure::whole, row};
use crate::{shell, test};
use anyhow::{Result, ensure};

pub fn large_profile(bench: &Bench) -> Result<()> {
    test::install_browser()?;
    whole(
        bench
            .lineheat()
            .args(["-g", "--stack-size=2", "-etimer.hz(9999)", "--save=forest.saved", "--"])
            .arg(bench.compile("forest")?),
    )?;
    let stacks =
        shell::read(bench.lineheat().args(["export", "forest.saved", "--format=folded", "-o-"]))?.lines().count();
    ensure!(stacks >= 100_000, "the profile has only {stacks} distinct stacks");
    whole(bench.lineheat().args(["view", "forest.saved", "-o", "forest.html"]))?;
    let script = shell::root().join("xtask/programs/open-page.mjs");
    let [seconds] =
        bench.repeat(|| Ok([shell::read(bench.command("node").arg(&script).arg("forest.html"))?.parse()?]))?;
    row(&format!("Viewer, {stacks} stacks: opening"), "s", &seconds, ("the aim", &vec![2.0; seconds.len()]), 1.0);
    Ok(())
}
