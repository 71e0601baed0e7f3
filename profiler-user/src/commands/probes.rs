//! The flags of `lineheat probes`.

use super::options::SearchOptions;
use crate::{apps::probes, probes::Query, session::Context, status::Failure};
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
        // The first argument is either a binary or a whole probe, which names the binary itself.
        let whole_probe = self
            .binary
            .to_str()
            .filter(|text| Query::is_spelt_out(text));
        if whole_probe.is_some()
            && let Some(function) = &self.function
        {
            bail!(Failure::usage(format!(
                "the probe names its functions; drop {function}"
            )));
        }
        let text = whole_probe.or(self.function.as_deref()).unwrap_or("*");
        let misspelt = || {
            Failure::usage(format!(
                "cannot read {text}; write it as process(\"BINARY\").function(\"NAME@FILE\").*"
            ))
        };
        let mut query = Query::parse(text).with_context(misspelt)?;
        query.statements |= self.lines;
        let binary_in_query = query.binary.take();
        let binary = match whole_probe {
            Some(_) => PathBuf::from(binary_in_query.with_context(misspelt)?),
            None => self.binary.clone(),
        };
        probes::run(context, &binary, &query, self.search.paths())
    }
}
