//! `lineheat times`.

#[derive(clap::Args)]
pub struct Times {}

impl Times {
    pub fn run(&self, _: &super::Context) -> anyhow::Result<u8> {
        anyhow::bail!("not built yet")
    }
}
