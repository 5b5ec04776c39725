//! Events, which only ever travel in batches, and the words that all components share.

mod batch;
mod block;
mod column;
mod draft;
mod failure;
mod filler;
mod guarantee;
mod line_ends;
mod record;

pub use batch::{Batch, Slice};
pub use column::{ABSENT, Column};
pub use draft::{Draft, Origin, Reject};
pub use failure::NeedsOperator;
pub use filler::Filler;
pub use guarantee::{Guarantee, Promise};
pub use record::{Mark, Record, can_grow};
