//! Not built yet.

pub fn run(_: &super::Bench) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
