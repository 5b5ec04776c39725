//! How Java behaves, where a Flume config depends on it.
//!
//! Flume hands its settings to the Java class library: the file to `Properties`, patterns to
//! `java.util.regex` and Joda-Time, names to `Charset` and `TimeZone`. Each module here gives the
//! answers that one of those gave. Where Java versions disagree, Java 8 is followed.
//!
//! This crate is internal to millrace, and its API is not stable.

pub mod charset;
pub mod hash_order;
pub mod properties;
pub mod regex;
pub mod time;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` names others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
