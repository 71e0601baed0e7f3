//! `lineheat cachesim`.

#[derive(clap::Args)]
pub struct Cachesim {}

impl Cachesim {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
