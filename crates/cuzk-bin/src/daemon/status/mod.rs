//! The views of a daemon's state: JSON, gRPC, metrics and a page.

mod metrics;
mod page;
mod report;
mod summary;

pub(super) use metrics::render as metrics;
pub(super) use page::render as page;
pub(super) use report::Report;
pub(super) use summary::of as summary;
