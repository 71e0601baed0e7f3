//! `lineheat memtrace`.

#[derive(clap::Args)]
pub struct Memtrace {}

impl Memtrace {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
