//! The command line. Each command has a file that defines its flags, checks them, and hands plain values to `apps`.
//!
//! clap turns the doc comments on flags and commands into `--help` and the manual pages.

mod annotate;
mod cachesim;
mod cargo;
mod compare;
mod diff;
mod dump;
mod export;
mod heap;
mod help;
mod lsp;
mod manual;
mod memtrace;
mod merge;
mod options;
mod probes;
mod record;
mod report;
mod sample;
mod serve;
mod times;
mod top;
mod view;

use crate::{
    apps, console,
    kernel::{give_up_privilege, privileged::Scope},
    render::paint::Screen,
    session::Context,
    signals::Signals,
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{
    ArgAction, ArgMatches, ColorChoice, CommandFactory, FromArgMatches, Parser, Subcommand,
    parser::ValueSource,
};

const USAGE: &str = "lineheat record -- PROG [ARG]...
       lineheat COMMAND ...
       lineheat [OPTIONS] (-c 'CMD' | -- PROG [ARG]... | -x PID | -d BINARY...)";

/// Put every cost on the source line that paid it
///
/// lineheat samples a program, finds its debuginfo and sources, locally and then from debuginfod, and shows the lines
/// that its time went to, whether it ran, was in the kernel or waited.
#[derive(Parser)]
#[command(name = "lineheat", version, override_usage = USAGE, max_term_width = 120, args_override_self = true)]
struct Cli {
    #[command(flatten)]
    sample: sample::Sample,

    /// Show where debuginfo and sources are looked for; twice, the BPF program's log too
    #[arg(short, long, action = ArgAction::Count, global = true, help_heading = "General")]
    verbose: u8,

    /// Under sudo, stay root: run the command, and read and write files, as root
    #[arg(long, global = true, help_heading = "General")]
    as_root: bool,

    /// When to use colour; NO_COLOR is honoured
    #[arg(
        long,
        value_name = "WHEN",
        default_value = "auto",
        global = true,
        help_heading = "General"
    )]
    color: ColorChoice,

    /// Do not send long output to $PAGER
    #[arg(long, global = true, help_heading = "General")]
    no_pager: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run or attach to a program, and show on one screen where its time went
    Record(record::Record),
    /// The same for what cargo runs, as `cargo lineheat run|test|bench|nextest`
    Cargo(cargo::Cargo),
    /// Annotate sources from a saved profile
    Annotate(annotate::Annotate),
    /// Rank the lines, functions, files, modules or threads of a saved profile
    Report(report::Report),
    /// Make one self-contained web page of a saved profile, or of what changed between two
    View(view::View),
    /// Show each line's cost in an editor, as a language server
    Lsp(lsp::Lsp),
    /// Show the hottest lines of what is running, live
    Top(top::Top),
    /// Sample all the time, and serve, push or keep the profiles
    Serve(serve::Serve),
    /// Write a saved profile in another tool's format
    Export(export::Export),
    /// Run two commands in turns, and show how each line's time changed
    Compare(compare::Compare),
    /// Show how each line's cost changed between two saved profiles, following edits
    Diff(diff::Diff),
    /// Join saved profiles of several runs or hosts
    Merge(merge::Merge),
    /// List the probe points of a binary, as SystemTap spells them
    Probes(probes::Probes),
    /// Count and time each line of a function, with its control flow
    Times(times::Times),
    /// Put heap allocations, leaks and the peak on their allocation sites
    Heap(heap::Heap),
    /// Trace every memory access, and put cache misses on lines
    Memtrace(memtrace::Memtrace),
    /// Replay a stored memory trace through other caches
    Cachesim(cachesim::Cachesim),
    /// Print a stored memory trace as CSV
    Dump(dump::Dump),
    /// Report what this machine allows, and how to fix what is missing
    Doctor,
    /// Print the completion script for a shell
    Completions(manual::Completions),
    /// Write the generated parts of the manual pages
    #[command(hide = true)]
    Manual(manual::Manual),
    /// Note what cargo would run
    #[command(hide = true, name = apps::cargo::RUNNER)]
    CargoRunner(cargo::Runner),
    /// Handle the network connections of `serve`
    #[command(hide = true, name = apps::serve::NETWORK_COMMAND)]
    NetworkProcess,
}

impl Command {
    /// The processes that the privileged helper may look into, or `None` if the command needs no privilege.
    fn scope(&self) -> Option<Scope> {
        match self {
            Self::Record(command) => Some(command.sample.scope()),
            Self::Times(command) => Some(command.target.scope()),
            Self::Heap(command) => Some(command.target.scope()),
            Self::Top(command) => Some(command.watched.scope()),
            Self::Serve(command) => Some(command.watched.scope()),
            Self::Cargo(_) | Self::Compare(_) | Self::Memtrace(_) | Self::Doctor => {
                Some(Scope::Processes(Vec::new()))
            }
            _ => None,
        }
    }

    fn run(&self, context: &Context) -> Result<u8> {
        match self {
            Self::Record(command) => command.run(context),
            Self::Cargo(command) => command.run(context),
            Self::CargoRunner(command) => command.run(),
            Self::Compare(command) => command.run(context),
            Self::Annotate(command) => command.run(context),
            Self::Report(command) => command.run(context),
            Self::View(command) => command.run(context),
            Self::Lsp(command) => command.run(context),
            Self::Top(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::NetworkProcess => crate::network::run(),
            Self::Export(command) => command.run(context),
            Self::Diff(command) => command.run(context),
            Self::Merge(command) => command.run(context),
            Self::Probes(command) => command.run(context),
            Self::Times(command) => command.run(context),
            Self::Heap(command) => command.run(context),
            Self::Memtrace(command) => command.run(context),
            Self::Cachesim(command) => command.run(context),
            Self::Dump(command) => command.run(),
            Self::Doctor => apps::doctor::run(context),
            Self::Completions(command) => command.run(),
            Self::Manual(command) => command.run(),
        }
    }
}

/// Parses the command line, runs the command, and returns the exit status.
pub fn run() -> Result<u8> {
    let cli = parse()?;
    console::start_logging(cli.verbose);
    let scope = match &cli.command {
        Some(command) => command.scope(),
        None => Some(cli.sample.scope()),
    };
    // SAFETY: the process must have only one thread. `main` calls this function first, and nothing above starts one.
    let _helper = unsafe { give_up_privilege(cli.as_root, scope.as_ref()) }?;
    let mut screen = Screen::of(std::io::stdout(), cli.color);
    if cli.no_pager {
        // Only output that is taller than the screen is paged.
        screen.height = None;
    }
    let error_screen = Screen::of(std::io::stderr(), cli.color);
    let context = Context {
        screen,
        error_screen,
        signals: Signals::catch()?,
    };
    match &cli.command {
        Some(command) => command.run(&context),
        None => cli.sample.run(&context),
    }
}

/// The long flags of stap-profile-annotate, which accepts any prefix that fits only one of them.
const STAP_FLAGS: [&str; 8] = [
    "pid",
    "cmd",
    "events",
    "timeout",
    "print",
    "context-width",
    "stap",
    "verbose",
];

/// Gives a flag of stap-profile-annotate each of its unambiguous prefixes as an alias.
fn with_abbreviations(mut flag: clap::Arg) -> clap::Arg {
    let Some(name) = STAP_FLAGS
        .into_iter()
        .find(|&name| flag.get_long() == Some(name))
    else {
        return flag;
    };
    for length in 1..name.len() {
        let prefix = &name[..length];
        let flags_with_prefix = STAP_FLAGS.iter().filter(|other| other.starts_with(prefix));
        if flags_with_prefix.count() == 1 {
            flag = flag.alias(prefix);
        }
    }
    flag
}

fn parse() -> Result<Cli> {
    let mut definition = help::grouped(Cli::command().mut_args(with_abbreviations));
    let matches = definition.get_matches_mut();
    if let Some(command) = matches.subcommand_name()
        && let Some(flag) = misplaced_flag(&definition, &matches)
    {
        bail!(Failure::usage(format!(
            "{flag} comes before the command; put `{command}` first"
        )));
    }
    Ok(Cli::from_arg_matches(&matches)?)
}

/// Finds a given flag that belongs to lineheat with no command name. Before a command, clap would accept such a flag and
/// nothing would use it.
fn misplaced_flag<'a>(
    definition: &'a clap::Command,
    matches: &ArgMatches,
) -> Option<&'a clap::Arg> {
    definition.get_arguments().find(|flag| {
        let id = flag.get_id().as_str();
        let is_for_every_command = flag.is_global_set() || id == "help" || id == "version";
        !is_for_every_command && matches.value_source(id) == Some(ValueSource::CommandLine)
    })
}
