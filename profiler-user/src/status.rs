//! Exit statuses other than the plain failure's.

use std::fmt;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;
/// `diff --fail-above` tripped.
pub const REGRESSION: u8 = 3;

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
            status: 126,
            message,
        }
    }

    pub fn not_found(message: String) -> Self {
        Self {
            status: 127,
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
