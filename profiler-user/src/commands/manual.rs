//! The commands that generate shell completions and manual pages from the definitions of the flags.

use super::Cli;
use crate::console;
use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use std::{fs, path::PathBuf};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(&self) -> Result<u8> {
        // The generator panics if it cannot write, so it writes to memory first.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "lineheat", &mut script);
        console::print(|out| out.write_all(&script))?;
        Ok(0)
    }
}

#[derive(Args)]
pub struct Manual {
    directory: PathBuf,
}

impl Manual {
    pub fn run(&self) -> Result<u8> {
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        let visible = root
            .get_subcommands()
            .filter(|command| !command.is_hide_set());
        for command in visible.chain([&root]) {
            let page =
                Man::new(command.clone()).source(concat!("lineheat ", env!("CARGO_PKG_VERSION")));
            let mut text = Vec::new();
            page.render(&mut text)?;
            fs::write(self.directory.join(page.get_filename()), text)?;
        }
        Ok(0)
    }
}
