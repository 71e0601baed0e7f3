//! The kernel's counters of a run, as they are stored.

use crate::profile as model;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    cpus: Option<u32>,
    busy_ns: Option<u64>,
    reads: Option<Transfers>,
    writes: Option<Transfers>,
    throttling: Option<Throttling>,
}

#[derive(Serialize, Deserialize)]
struct Throttling {
    millicores: u32,
    throttled_ns: u64,
}

#[derive(Serialize, Deserialize)]
struct Transfers {
    calls: u64,
    bytes: u64,
}

impl From<model::Usage> for Usage {
    fn from(usage: model::Usage) -> Self {
        let convert = |model::Transfers { calls, bytes }| Transfers { calls, bytes };
        Self {
            cpus: usage.cpus,
            busy_ns: usage.busy_time,
            reads: usage.reads.map(convert),
            writes: usage.writes.map(convert),
            throttling: usage.throttling.map(|throttling| Throttling {
                millicores: throttling.millicores,
                throttled_ns: throttling.time,
            }),
        }
    }
}

impl From<Usage> for model::Usage {
    fn from(usage: Usage) -> Self {
        let convert = |Transfers { calls, bytes }| model::Transfers { calls, bytes };
        Self {
            cpus: usage.cpus,
            busy_time: usage.busy_ns,
            reads: usage.reads.map(convert),
            writes: usage.writes.map(convert),
            throttling: usage.throttling.map(|throttling| model::Throttling {
                millicores: throttling.millicores,
                time: throttling.throttled_ns,
            }),
        }
    }
}
