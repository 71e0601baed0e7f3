//! `lineheat cachesim`.

use super::options::OutputOptions;
use crate::{
    console,
    files::{self, marks},
    render::caches,
    session::{
        Context,
        answer::{Answer, Outputs},
        overwriting::{self, Input},
    },
    sources::memtrace::{
        Content, Csv, Drafts, Header, METRICS, Simulator, Sink, Window,
        cache::{Geometry, Shape},
        file::{Reader, Writer},
    },
    status::Failure,
};
use anyhow::{Result, ensure};
use clap::{Arg, Args};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Cachesim {
    /// A file that --trace wrote
    trace: PathBuf,

    #[command(flatten)]
    options: SimulationOptions,
}

impl Cachesim {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let (geometry, outputs) = self.options.check(&[("the trace", &self.trace)], None)?;
        let reader = Reader::open(&self.trace)?;
        ensure!(
            reader.header.content == Content::Accesses,
            "{} holds only misses, which `lineheat dump` prints; replay a file that --trace wrote",
            self.trace.display()
        );
        let mut answer = Answer::prepare(context, &outputs)?;
        answer.is_reread = true;
        let mut drafts = Drafts::default();
        let mut window = self.options.window(self.options.simulator(
            &reader.header,
            geometry,
            &mut drafts,
        )?);
        console::show_progress();
        reader.replay(&mut window)?;
        drafts.put_in_place()?;
        let warning = window.warning().inspect(|warning| log::warn!("{warning}"));
        let mut recording = window.sink.into_recording();
        recording.profile.runs[0].warnings.extend(warning);
        recording.profile.is_from_elsewhere =
            !files::open_regular(&self.trace).is_ok_and(|trace| marks::was_recorded_here(&trace));
        // As in the live run, a binary's age tells whether its sources have changed since.
        for (module, binary) in recording
            .profile
            .modules
            .iter()
            .zip(recording.binaries.iter_mut())
        {
            binary.elf = answer.symbolizer.finder.executable(module, binary, false);
        }
        let printed = match &recording.profile.runs[0].caches {
            Some(totals) => console::print(|out| caches::write(out, context.screen, totals)),
            None => Ok(()),
        };
        answer
            .give_with_status_lines(recording)
            .and(printed)
            .map(|()| 0)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Caches", mut_arg("skip", also_a_count))]
pub struct SimulationOptions {
    /// The first-level instruction cache, such as 32K,8 [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l1i: Option<Shape>,

    /// The first-level data cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l1d: Option<Shape>,

    /// The second-level cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l2: Option<Shape>,

    /// The last-level cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    ll: Option<Shape>,

    /// The size of a line, at every level
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = parse_line_size)]
    line_size: u64,

    /// Write what reaches memory: line fills and write-backs, with their issue time
    ///
    /// The file is a trace that `lineheat dump` prints, or CSV if its name ends in .csv.
    #[arg(long, value_name = "FILE")]
    misses: Option<PathBuf>,

    /// Stop after N instructions more than --skip leaves out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Window")]
    limit: Option<u64>,

    #[command(flatten)]
    output: OutputOptions,
}

/// Here `--skip` takes a number too. No function's name starts with a digit.
fn also_a_count(skip: Arg) -> Arg {
    let parse = |text: &str| match text.starts_with(|first: char| first.is_ascii_digit()) {
        true => text.parse::<u64>().map(|_| text.to_owned()),
        false => Ok(text.to_owned()),
    };
    let help = "Leave out the first N instructions, or charge what matching functions cost to their callers";
    skip.value_name("N|PATTERN")
        .value_parser(parse)
        .help(help)
        .help_heading("Window")
}

fn parse_line_size(text: &str) -> Result<u64, &'static str> {
    let size = text
        .parse()
        .ok()
        .filter(|size: &u64| size.is_power_of_two() && (8..=4096).contains(size));
    size.ok_or("give a power of two from 8 to 4096, such as 64")
}

impl SimulationOptions {
    /// Refuses flags that cannot work, and returns the caches and the outputs that they ask for.
    pub fn check(&self, inputs: &[Input], trace: Option<&Path>) -> Result<(Geometry, Outputs)> {
        let mut outputs = self.output.outputs_of_exact(&METRICS)?;
        outputs
            .reading
            .rules
            .skip
            .retain(|pattern| pattern.parse::<u64>().is_err());
        let [json, save] = outputs.files();
        overwriting::refuse(
            inputs,
            &[
                ("--trace", trace),
                ("--misses", self.misses.as_deref()),
                json,
                save,
            ],
        )?;
        let geometry = Geometry::new([self.l1i, self.l1d, self.l2, self.ll], self.line_size);
        Ok((
            geometry.map_err(|error| Failure::usage(error.to_string()))?,
            outputs,
        ))
    }

    pub fn window<S: Sink>(&self, sink: S) -> Window<S> {
        let count = self
            .output
            .skip()
            .iter()
            .rev()
            .find_map(|count| count.parse().ok());
        Window::new(sink, count.unwrap_or(0), self.limit)
    }

    pub fn simulator(
        &self,
        header: &Header,
        geometry: Geometry,
        drafts: &mut Drafts,
    ) -> Result<Simulator> {
        let create = |path: &Path| -> Result<Box<dyn Sink + Send>> {
            let output = drafts.create(path)?;
            let header = Header {
                content: Content::Misses,
                ..header.clone()
            };
            Ok(
                match path.extension().is_some_and(|extension| extension == "csv") {
                    true => Box::new(Csv::new(output, &header, false)),
                    false => Box::new(Writer::new(output, &header)?),
                },
            )
        };
        Ok(Simulator::new(
            header,
            geometry,
            self.misses.as_deref().map(create).transpose()?,
        ))
    }
}
