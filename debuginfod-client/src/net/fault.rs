//! Why one server did not deliver.

use std::io;
use std::time::Duration;

use reqwest::StatusCode;

use crate::ima::Refusal;
use crate::text::{printable, root_cause};
use crate::verify::Defect;

/// The failure of one server. Any text in a fault has been made safe to print.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("does not have the file")]
    NotFound,
    #[error("the file is over the limit of {0} bytes (DEBUGINFOD_MAXSIZE)")]
    TooLarge(u64),
    #[error("answered {0}")]
    Status(StatusCode),
    #[error("cannot connect: {reason}")]
    Unreachable { reason: String, is_transient: bool },
    #[error("timed out after {} s of silence (DEBUGINFOD_TIMEOUT)", .0.as_secs())]
    Silent(Duration),
    #[error("timed out after {} s in all (DEBUGINFOD_MAXTIME)", .0.as_secs())]
    OutOfTime(Duration),
    #[error("the transfer failed: {0}")]
    Interrupted(String),
    #[error("sent {0}")]
    InvalidFile(#[from] Defect),
    #[error("sent a file that ima:enforcing refuses: {0}")]
    Untrusted(#[from] Refusal),
    #[error("redirected {0}")]
    BadRedirect(&'static str),
}

impl Fault {
    /// Whether asking again at once could end differently.
    pub(crate) fn is_worth_a_retry(&self) -> bool {
        match self {
            Self::Status(status) => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 429)
            }
            Self::Unreachable { is_transient, .. } => *is_transient,
            Self::Interrupted(_) => true,
            _ => false,
        }
    }

    pub(crate) fn interrupted(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Interrupted(printable(root_cause(error)))
    }

    /// Classifies the failure of a request to the configured server itself.
    pub(crate) fn of_request(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if !error.is_connect() {
            return Self::interrupted(&error);
        }
        let cause = root_cause(&error);
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let mut reason = printable(cause);
        if reason.contains("UnknownIssuer") {
            reason.push_str(" (name its CA in SSL_CERT_FILE)");
        }
        // A timeout or a refusal is final. Other failures, such as a reset handshake, can come from
        // a brief overload.
        let is_final = error.is_timeout()
            || matches!(
                kind,
                Some(io::ErrorKind::ConnectionRefused | io::ErrorKind::HostUnreachable)
            );
        Self::Unreachable {
            reason,
            is_transient: !is_final,
        }
    }
}
