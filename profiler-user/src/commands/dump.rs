//! `lineheat dump`.

#[derive(clap::Args)]
pub struct Dump {}

impl Dump {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
