//! Measures the cost of heap profiling, with each of the two collectors.

pub mod preload;
pub mod uprobes;

use super::Bench;
use crate::shell;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::fs;

/// Writes `records.json`, a list of 20,000 records, and `parse.py`, the script that parses it.
fn prepare_parsing(bench: &Bench) -> Result<()> {
    let records: Vec<Value> = (0..20_000).map(record).collect();
    fs::write(
        bench.directory.join("records.json"),
        serde_json::to_vec(&records)?,
    )?;
    fs::copy(
        shell::root().join("xtask/programs/parse.py"),
        bench.directory.join("parse.py"),
    )?;
    Ok(())
}

fn record(id: u32) -> Value {
    json!({
        "id": id + 1000,
        "name": format!("record {id}"),
        "tags": ["red", "green"],
        "score": 0.5,
        "address": {"street": format!("{id} Long Street of Some Town"), "zip": 10_000 + id},
    })
}

/// Fails unless `out.json` has more than `minimum` allocations, and none was lost.
fn ensure_complete(bench: &Bench, minimum: u64) -> Result<()> {
    let allocations = &bench.json("out.json")?["metrics"][0];
    let total = allocations["total"].as_u64().unwrap_or(0);
    ensure!(
        total > minimum && allocations["unattributed"]["lost"] == 0,
        "lineheat missed allocations: {allocations}"
    );
    Ok(())
}
