//! The programs within lineheat that read saved profiles, or that do more than record once.

pub mod annotate;
pub mod cargo;
pub mod lsp;
pub mod report;
pub mod serve;
pub mod top;
pub mod view;
