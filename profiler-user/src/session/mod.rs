//! The pipeline that commands share: record or open a profile, resolve it, and write the answer.

pub mod answer;
pub mod live;
pub mod options;
mod prepare;
pub mod resolve;
pub mod saved;

use crate::{render::paint::Screen, signals::Signals};

/// What every command is given. It runs without privilege.
pub struct Context {
    pub screen: Screen,
    pub signals: Signals,
}
