//! Tells what a future waits for, from the module that declares it.

use lineheat_model::event::TaskWait;

/// The modules whose async functions wait for one kind of thing, and poll no future of the user's.
const MODULES: [(&str, TaskWait); 22] = [
    ("tokio::time::sleep", TaskWait::Sleep),
    ("tokio::time::interval", TaskWait::Sleep),
    ("tokio::sync::mutex", TaskWait::Lock),
    ("tokio::sync::rwlock", TaskWait::Lock),
    ("tokio::sync::semaphore", TaskWait::Lock),
    ("tokio::sync::batch_semaphore", TaskWait::Lock),
    ("futures_util::lock", TaskWait::Lock),
    ("tokio::sync::mpsc", TaskWait::Channel),
    ("tokio::sync::oneshot", TaskWait::Channel),
    ("tokio::sync::broadcast", TaskWait::Channel),
    ("tokio::sync::watch", TaskWait::Channel),
    ("tokio::sync::notify", TaskWait::Channel),
    ("tokio::sync::barrier", TaskWait::Channel),
    ("futures_channel", TaskWait::Channel),
    ("tokio::net", TaskWait::Network),
    ("tokio::io", TaskWait::Network),
    ("tokio::process", TaskWait::Network),
    ("tokio::runtime::io", TaskWait::Network),
    ("tokio::runtime::task::join", TaskWait::Join),
    ("tokio::task::join_set", TaskWait::Join),
    // These work on the blocking pool, and would otherwise look like a join or a channel.
    ("tokio::fs", TaskWait::Other),
    ("tokio::signal", TaskWait::Other),
];

/// Returns the reason for a wait in an async function of this module.
pub fn of_module(module: &str) -> Option<TaskWait> {
    let holds_module = |outer: &str| {
        let rest = module.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
    };
    let mut modules = MODULES.iter();
    modules.find_map(|&(outer, reason)| holds_module(outer).then_some(reason))
}

/// Returns the reason for a wait on a value of this type. A sender or a guard gives none, because
/// futures hold such values without waiting for them.
pub fn of_type(module: &str, bare_name: &str) -> Option<TaskWait> {
    let reason = of_module(module)?;
    let is_awaited = match reason {
        TaskWait::Sleep => bare_name == "Sleep",
        TaskWait::Lock => bare_name == "Acquire" || bare_name.ends_with("LockFuture"),
        TaskWait::Channel => ["Receiver", "Notified", "Recv"]
            .iter()
            .any(|suffix| bare_name.ends_with(suffix)),
        TaskWait::Join => matches!(bare_name, "JoinHandle" | "JoinSet"),
        _ => !bare_name.starts_with('{') && bare_name != "ReadBuf",
    };
    is_awaited.then_some(reason)
}
