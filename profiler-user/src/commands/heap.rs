//! `lineheat heap`.

#[derive(clap::Args)]
pub struct Heap {}

impl Heap {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
