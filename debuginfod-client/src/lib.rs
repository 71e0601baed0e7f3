//! An async [debuginfod](https://sourceware.org/elfutils/Debuginfod.html) client
//! that shares its cache with elfutils.
//!
//! Read a [`Config`], make one [`Client`] for the run, and [`fetch`](Client::fetch)
//! artifacts by build ID. Each path it returns names a checked file in the cache.
//! The futures need a tokio runtime with time and I/O enabled.
//!
//! ```no_run
//! use debuginfod_client::{Artifact, Client, Config, Error};
//!
//! async fn print_location(build_id: &[u8]) -> Result<(), Error> {
//!     let client = Client::new(Config::from_env());
//!     let path = client.fetch(build_id, Artifact::Debuginfo, &()).await?;
//!     println!("{}", path.display());
//!     Ok(())
//! }
//! ```

#![warn(missing_docs)]

mod cache;
mod client;
mod config;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod ima;
mod net;
mod progress;
mod query;
mod text;
mod verify;

pub use client::Client;
pub use config::Config;
pub use error::Error;
pub use progress::Progress;
pub use query::Artifact;
