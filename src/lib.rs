//! millrace moves events from sources through durable channels to sinks, exactly once.
//!
//! ```text
//! source ─► interceptors ─► selector ─► channel ─► sink
//!   put(events, cursor) is one commit ──┘   └── take, then commit(receipt), is one commit
//! ```
//!
//! A config passes three stages: text with spans (`config`), a plan that did no I/O (`agent::plan`),
//! and running components (`agent`). `docs/architecture.md` is the tour.

#![cfg_attr(feature = "internals", allow(missing_docs, reason = "private items become reachable"))]

mod agent;
mod avro;
mod channel;
mod checkpoint;
#[doc(hidden)]
pub mod cli;
mod config;
mod election;
pub mod embed;
mod event;
mod interceptor;
mod kafka;
mod monitor;
mod net;
mod selector;
#[cfg(test)]
mod simulation;
mod sink;
mod source;
mod system;
mod telemetry;
mod tls;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
