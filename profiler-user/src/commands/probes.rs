//! `lineheat probes`.

#[derive(clap::Args)]
pub struct Probes {}

impl Probes {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
