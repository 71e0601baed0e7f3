//! Threads and processes as they are stored.

use crate::{
    profile as model,
    store::records::{id, index},
};
use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Thread {
    pid: u32,
    tid: u32,
    name: String,
    process: String,
    #[serde(default)]
    process_id: Option<u32>,
}

impl From<&model::Thread> for Thread {
    fn from(thread: &model::Thread) -> Self {
        Self {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            process: thread.process.clone(),
            process_id: thread.process_id.map(index),
        }
    }
}

impl From<Thread> for model::Thread {
    fn from(thread: Thread) -> Self {
        Self {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name,
            process: thread.process,
            process_id: thread.process_id.map(id),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    parent: Option<u32>,
    name: String,
    arguments: Vec<BString>,
    start_ns: Option<u64>,
    end_ns: Option<u64>,
}

impl From<&model::Process> for Process {
    fn from(process: &model::Process) -> Self {
        Self {
            pid: process.pid,
            parent: process.parent.map(index),
            name: process.name.clone(),
            arguments: process.arguments.clone(),
            start_ns: process.start,
            end_ns: process.end,
        }
    }
}

impl From<Process> for model::Process {
    fn from(process: Process) -> Self {
        Self {
            pid: process.pid,
            parent: process.parent.map(id),
            name: process.name,
            arguments: process.arguments,
            start: process.start_ns,
            end: process.end_ns,
        }
    }
}
