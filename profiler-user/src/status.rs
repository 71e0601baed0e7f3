//! lineheat's exit statuses, and the error type that chooses one.

use std::fmt;

/// The status of any error that does not choose another.
pub const FAILURE: u8 = 1;
/// The flags were wrong.
pub const USAGE: u8 = 2;
/// The total grew by more than `--fail-above` allows.
pub const REGRESSION: u8 = 3;
/// The command exists but cannot be run. A shell uses the same status.
const NOT_EXECUTABLE: u8 = 126;
/// The command does not exist. A shell uses the same status.
const NOT_FOUND: u8 = 127;

/// An error, or the context of one, that decides the exit status.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    message: String,
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            status: USAGE,
            message: message.into(),
        }
    }

    pub fn with_status(status: u8, message: String) -> Self {
        Self { status, message }
    }

    pub fn not_executable(message: String) -> Self {
        Self {
            status: NOT_EXECUTABLE,
            message,
        }
    }

    pub fn not_found(message: String) -> Self {
        Self {
            status: NOT_FOUND,
            message,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
