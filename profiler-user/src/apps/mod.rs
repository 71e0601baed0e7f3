//! The programs within lineheat that do more than record once or read once.

pub mod cargo;
pub mod lsp;
pub mod serve;
pub mod top;
