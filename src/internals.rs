//! The project's own benchmarks and fuzz targets reach in through here. None of it is a stable API.

pub use crate::agent::AgentPlan;
pub use crate::avro::container::{BlockCodec as AvroCodec, Head as AvroHead};
pub use crate::avro::schema::Schema as AvroSchema;
pub use crate::channel::{CHANNELS, Channel, Ledger, Transaction};
pub use crate::config::{Document, Options};
pub use crate::event::{Batch, Draft, Slice};
pub use crate::interceptor::INTERCEPTORS;
pub use crate::kafka::translate_jaas_file;
pub use crate::monitor::Reporter;
pub use crate::sink::{Parcel, SINKS, SinkContext};
pub use crate::source::fuzzing;
pub use crate::system::System;
pub use crate::system::workers::Workers;
