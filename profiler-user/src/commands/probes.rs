//! `lineheat probes`.

use super::options::SearchOptions;
use crate::{
    console::{self, printable},
    probes::{Detail, Query, Subject, points},
    process::in_path,
    session::Context,
    sources::times,
    status::Failure,
};
use anyhow::{Context as _, Result, bail};
use clap::{Args, ValueHint};
use std::path::PathBuf;

#[derive(Args)]
pub struct Probes {
    /// An executable or shared library, or a whole probe such as 'process("./app").function("*@src/*").*'
    #[arg(value_hint = ValueHint::FilePath)]
    binary: PathBuf,

    /// Which functions to list; * and ? are wildcards [default: all]
    #[arg(value_name = "FUNCTION[@FILE]")]
    function: Option<String>,

    /// Also list a statement for each line that has code
    #[arg(long)]
    lines: bool,

    #[command(flatten)]
    search: SearchOptions,
}

impl Probes {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let (path, query) = self.request()?;
        let (module, binary) =
            times::open(&in_path(&path), "name an executable or a shared library")?;
        console::show_progress();
        let symbolizer = context.symbolizer(self.search.paths());
        let subject = Subject::find(&symbolizer, &module, &binary)?;
        let points =
            subject.with_catalog(Detail::Arguments, |catalog| points::list(catalog, &query))?;
        let process = printable(&module.path);
        console::print(|out| {
            points
                .iter()
                .try_for_each(|point| writeln!(out, "process(\"{process}\").{}", printable(point)))
        })?;
        Ok(0)
    }

    fn request(&self) -> Result<(PathBuf, Query)> {
        let (binary, text) = match (
            self.binary
                .to_str()
                .filter(|text| Query::is_spelt_out(text)),
            &self.function,
        ) {
            (Some(_), Some(function)) => {
                bail!(Failure::usage(format!(
                    "the probe names its functions; drop {function}"
                )))
            }
            (Some(probe), None) => (None, probe),
            (None, function) => (
                Some(self.binary.clone()),
                function.as_deref().unwrap_or("*"),
            ),
        };
        let misspelt = || {
            Failure::usage(format!(
                "cannot read {text}; write it as process(\"BINARY\").function(\"NAME@FILE\").*"
            ))
        };
        let mut query = Query::parse(text).with_context(misspelt)?;
        query.statements |= self.lines;
        Ok((
            binary
                .or(query.binary.take().map(PathBuf::from))
                .with_context(misspelt)?,
            query,
        ))
    }
}
