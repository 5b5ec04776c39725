//! What the binary changes in its C libraries. A program that embeds an agent keeps its own settings.

pub mod arenas;
mod rocksdb_crc;
