//! Asking the servers: `race` picks among them, `transport` speaks to one.

pub(crate) mod fault;
pub(crate) mod race;
mod reply;
pub(crate) mod server;
mod tls;
pub(crate) mod transport;
