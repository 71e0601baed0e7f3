//! Checks `record`'s answers against real performance fixes.
//!
//! Each task in `xtask/fixes` is a release of a project from before a fix. The section builds the
//! project, records it with no flags, and looks on the screen for a function that the fix changed.
//! `docs/performance.md` gives the rules by which tasks are chosen.

mod project;
mod rows;
mod task;

use super::{
    Bench, RECORDING,
    group::{self, Group, Member},
};
use crate::{packages, shell};
use anyhow::{Context, Result, ensure};
use project::Project;
use std::{
    env,
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
};
use task::{Language, Task};

const TABLE_HEADER: &str = "\
| Project | Language | Fix | Changed function | Group | Row of the screen | Position in perf |
|---|---|---|---|---|---|---|";

/// How many tasks ran, and for how many of them the screen named a changed function.
#[derive(Default)]
struct Score {
    found: usize,
    tasks: usize,
}

impl Score {
    fn add(&mut self, is_found: bool) {
        self.found += usize::from(is_found);
        self.tasks += 1;
    }

    fn print(&self, label: &str) {
        if let Some(percent) = (100 * self.found).checked_div(self.tasks) {
            let Self { found, tasks } = self;
            println!("- {label}: on the screen for {found} of {tasks} ({percent}%)");
        }
    }
}

/// Runs the tasks that `BENCH_FIXES` chooses, and prints a row for each and then the totals.
pub fn run(bench: &Bench) -> Result<()> {
    let choice = env::var(Task::VARIABLE).unwrap_or_default();
    let tasks = group::choose(task::read_all()?, &choice)?;
    let with_perf = env::var_os("BENCH_SKIP_PERF").is_none_or(|value| value.is_empty());
    packages::install(&project::packages_for(&tasks))?;
    let results = shell::fresh_dir(bench.directory.join("fixes"))?;

    println!("\n{TABLE_HEADER}");
    let mut all = Score::default();
    let mut held_out = Score::default();
    for task in &tasks {
        let is_found = run_task(bench, task, &results, with_perf)
            .with_context(|| format!("the task {}", task.name))?;
        all.add(is_found);
        if task.group == Group::HeldOut {
            held_out.add(is_found);
        }
    }
    println!();
    all.print("All tasks");
    held_out.print("Held-out tasks");
    eprintln!("The screens and recordings are in {}", results.display());
    Ok(())
}

/// Prints a task's row of the table, and returns whether the screen names a changed function.
fn run_task(bench: &Bench, task: &Task, results: &Path, with_perf: bool) -> Result<bool> {
    let definition = &task.definition;
    let project = Project::prepare(task)?;
    let results = results.join(&task.name);
    fs::create_dir(&results)?;

    let screen = record(bench, &project, &results)?;
    let row = rows::on_screen(&screen, &definition.functions);
    let position = if with_perf {
        let report = perf_report(bench, &project, definition.language, &results)?;
        number_or(rows::in_perf(&report, &definition.functions), "not listed")
    } else {
        "skipped".to_owned()
    };
    println!(
        "| {} {} | {} | {} | `{}` | {} | {} | {position} |",
        definition.project,
        definition.version,
        definition.language.name(),
        definition.fix,
        definition.functions.join("`, `"),
        task.group.name(),
        number_or(row, "missed"),
    );
    Ok(row.is_some())
}

fn number_or(number: Option<usize>, absence: &str) -> String {
    number.map_or_else(|| absence.to_owned(), |number| number.to_string())
}

/// Runs `lineheat record`, and returns its screen. The screen and the recording stay in `results`.
fn record(bench: &Bench, project: &Project, results: &Path) -> Result<String> {
    let screen = results.join("screen.txt");
    run_profiler(bench.lineheat().args(["record", "--"]), project, &screen)?;
    // The results may be on another file system, where a rename would fail.
    let recording = project.directory.join(RECORDING);
    fs::copy(&recording, results.join(RECORDING))?;
    fs::remove_file(recording)?;
    Ok(String::from_utf8_lossy(&fs::read(screen)?).into_owned())
}

/// Records with perf, and returns its list of symbols by inclusive time, which stays in `results`.
fn perf_report(
    bench: &Bench,
    project: &Project,
    language: Language,
    results: &Path,
) -> Result<String> {
    let call_graph = match language {
        // perf's DWARF unwinder finds no callers in Go, which always keeps frame pointers.
        Language::Go => "--call-graph=fp",
        Language::C | Language::Cpp | Language::Rust => "--call-graph=dwarf",
    };
    let data = results.join("perf.data");
    let output_flag = format!("--output={}", data.display());
    let mut recorder = bench.perf_record(&[call_graph, "--no-buildid-cache", &output_flag])?;
    run_profiler(&mut recorder, project, &results.join("perf-record.txt"))?;
    let report = shell::read(
        bench
            .perf()?
            .args(["report", "--stdio", "--children", "--sort=symbol"])
            .args(["--call-graph=none", "--no-inline", "--input"])
            .arg(&data),
    )?;
    // Each sample holds a copy of the stack, so the file is too large to keep for every task.
    fs::remove_file(data)?;
    fs::write(results.join("perf-report.txt"), &report)?;
    Ok(report)
}

/// Runs the project's command under `profiler`, with standard error in the file `stderr`.
fn run_profiler(profiler: &mut Command, project: &Project, stderr: &Path) -> Result<()> {
    let status = profiler
        .args(project.command)
        .current_dir(&project.directory)
        .stdin(File::open(project.input())?)
        .stdout(Stdio::null())
        .stderr(File::create(stderr)?)
        .status()
        .with_context(|| format!("cannot start {}", profiler.get_program().display()))?;
    ensure!(
        status.success(),
        "{} failed ({status}); see {}",
        profiler.get_program().display(),
        stderr.display()
    );
    Ok(())
}
