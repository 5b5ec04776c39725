//! Lines over TCP.

use anyhow::{Result, anyhow, ensure};
use millrace_compat::charset::{Charset, OnError};

use super::SourcePlan;
use super::inlet::{Inlet, plan_fed};
use super::lines::{MAX_LINE_BYTES, utf16_length};
use crate::config::{Kind, Section, Within, settings};
use crate::event::{Batch, Guarantee, Promise};
use crate::net::{Address, Connection, Limits, Listener, Patience};

pub const KIND: Kind<SourcePlan> = Kind {
    names: &["netcat", "org.apache.flume.source.NetcatSource"],
    summary: "Takes lines over TCP, and answers `OK` to each once it is committed.",
    keys: &[("", Address::KEYS), ("", Settings::KEYS), ("", Limits::KEYS)],
    plan,
};

settings! {
    struct Settings {
        /// A line with more characters, its line feed included, is refused and its connection closed.
        max_line_length: Within<1, { MAX_LINE_BYTES as u64 }> = "max-line-length" or "512",
        /// Whether to answer each line.
        acknowledges: bool = "ack-every-event" or "true",
        /// The charset that clients write. Bodies are UTF-8.
        encoding: Charset = "encoding" or "utf-8",
    }
}

fn plan(section: &Section) -> Option<SourcePlan> {
    let address = Address::read(section);
    let (settings, limits) = Settings::read(section).zip(Limits::read(section))?;
    let address = address?;
    if settings.encoding.unit(b'\n').1 > 1 {
        section.error("encoding", "netcat cannot read UTF-16 or UTF-32", "have the clients write UTF-8");
        return None;
    }
    let promise = match settings.acknowledges {
        true => Promise(Guarantee::AtLeastOnce, "a client that got no `OK` must send its line again"),
        false => Promise(Guarantee::BestEffort, "clients are not told which lines were committed"),
    };
    let door = limits.door(&address.host, address.port, Patience::LINES);
    Some(plan_fed(promise, move |context, inlet| {
        let own = settings.clone();
        Listener::start(&door, &context.reporter, move |connection| serve(&own, &inlet, connection))
    }))
}

fn serve(settings: &Settings, inlet: &Inlet, connection: &mut Connection) -> Result<()> {
    let limit = settings.max_line_length.0 as usize;
    let (mut chunk, mut unended, mut text) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let size = connection.read_some(&mut chunk, !unended.is_empty())?.len();
        if size == 0 {
            ensure!(unended.is_empty(), "its last line had no line feed, and is dropped");
            return Ok(());
        }
        let ended = memchr::memrchr(b'\n', &chunk[..size]).map_or(0, |at| unended.len() + at + 1);
        unended.extend_from_slice(&chunk[..size]);
        text.clear();
        _ = settings.encoding.decode(&unended[..ended], OnError::Replace, &mut text);
        unended.drain(..ended);

        let mut batch = Batch::default();
        let fits = |line: &&[u8]| line.len() <= limit || utf16_length(line) <= limit;
        let mut lines = text.split_inclusive(|&byte| byte == b'\n').peekable();
        while let Some(line) = lines.next_if(fits) {
            batch.push(&line[..line.len() - 1]);
        }
        let events = batch.len();
        let committed = if events == 0 { Ok(()) } else { inlet.put(batch, Vec::new()).wait() };
        if committed.is_ok() && settings.acknowledges {
            connection.send(&b"OK\n".repeat(events))?;
        }
        let outcome = committed.and_then(|()| match lines.next().is_some() || is_overlong(settings, &unended) {
            true => Err(anyhow!("Event exceeds the maximum length ({limit} chars, including newline)")),
            false => Ok(()),
        });
        if let Err(error) = outcome {
            _ = connection.send(format!("FAILED: {error}\n").as_bytes());
            return Err(error);
        }
    }
}

/// Whether a line that has not ended already leaves no room for its line feed.
fn is_overlong(settings: &Settings, start: &[u8]) -> bool {
    let (limit, mut text) = (settings.max_line_length.0 as usize, Vec::new());
    if start.len() >= limit {
        _ = settings.encoding.decode(start, OnError::Replace, &mut text);
    }
    utf16_length(&text) >= limit
}
