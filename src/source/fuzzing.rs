//! Each parser of the network, as a function of any bytes that panics only on a fault of the parser.

use std::io::{BufReader, Read};

use jiff::tz::TimeZone;
use millrace_compat::charset::Charset;

use super::http::json;
use super::syslog::message::Dialect;
use super::syslog::parser::{Keep, Parser, Rules};
use crate::avro::put_event;
use crate::event::{Batch, Slice};
use crate::net::avro::{self, AvroClient, Session};
use crate::net::thrift::{self, Call, Protocol, ThriftClient};
use crate::net::{Inflater, Input, http, pack};
use crate::tls::KeyStore;

/// Each function returns how many events or answers it found.
pub type Target = fn(&[u8]) -> usize;

/// Every event can be read, and encoded again.
fn inspect(batch: Batch) -> usize {
    let (events, batch) = (0..batch.len(), batch.into());
    pack(&[Slice { batch, events }], 0, usize::MAX, put_event).events
}

struct Inflated<'a>(Inflater, &'a [u8]);

impl Read for Inflated<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut self.1, buffer)
    }
}

pub fn avro_rpc(mut bytes: &[u8]) -> usize {
    avro_frames(&mut BufReader::new(Inflated(Inflater::default(), bytes))) + avro_frames(&mut bytes)
}

fn avro_frames(input: &mut impl Input) -> usize {
    let (mut session, mut found) = (Session::new("fuzz"), 0);
    while let Ok((_, frame)) = avro::read_frame(input) {
        _ = (AvroClient::read_greeting(&frame), AvroClient::read_status(&frame));
        found += session.read(&frame).ok().flatten().map_or(0, |call| inspect(call.batch));
        session.acknowledge(0);
    }
    found
}

pub fn thrift_rpc(mut bytes: &[u8]) -> usize {
    let mut found = 0;
    while let Ok(frame) = thrift::read_frame(&mut bytes) {
        for protocol in [Protocol::Compact, Protocol::Binary] {
            found += usize::from(ThriftClient::read_status(protocol, &frame, 1).is_ok());
            found += Call::open(protocol, &frame).and_then(|mut call| call.events()).map_or(0, inspect);
        }
    }
    found
}

pub fn http_message(mut bytes: &[u8]) -> usize {
    let mut found = usize::from(http::read_response(&mut &*bytes).is_ok());
    while let Ok(request) = http::read_request(&mut bytes, 1 << 20, |_| Ok(())) {
        found += request.parameters().count() + json_events(&request.body);
    }
    found
}

pub fn json_events(bytes: &[u8]) -> usize {
    let charsets = ["UTF-8", "UTF-16"].into_iter().filter_map(Charset::for_name);
    charsets.map(|charset| json::parse(bytes, charset).map_or(0, inspect)).sum()
}

/// Also holds that the events do not depend on how the stream is cut into reads.
pub fn syslog(bytes: &[u8]) -> usize {
    let keeps = [Keep::All, Keep::Some([true; 4]), Keep::Some([false; 4])];
    let parse = |dialect, read_size| {
        let (keep, zone) = (keeps[bytes.len() % keeps.len()], TimeZone::UTC);
        let mut parser = Parser::new(Rules { dialect, keep, zone, format: None, charset: Charset::UTF_8 });
        let (mut messages, mut unended) = (parser.begin(1_700_000_000_000), Vec::new());
        bytes.chunks(read_size).chain([&[][..]]).for_each(|read| _ = messages.push_stream(&mut unended, read, 100));
        let batch = messages.finish();
        let mut encoded = Vec::new();
        (0..batch.len()).for_each(|event| put_event(&mut encoded, &batch, event));
        (batch.len(), encoded)
    };
    let agree = |dialect| {
        let whole = parse(dialect, usize::MAX);
        assert_eq!(whole, parse(dialect, 7));
        whole.0
    };
    agree(Dialect::Classic) + agree(Dialect::Multiport)
}

/// With no password for the store, so that a changed JKS file gets past its checksum.
pub fn key_store(bytes: &[u8]) -> usize {
    KeyStore::parse(bytes, None, Some("changeit")).map_or(0, |store| store.identity().iter().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &[u8] = br#"[{"headers":{"a":"b\u00e9","n":1.50,"z":null},"body":"x\ny"},{"other":[{}],"body":7}]"#;

    #[test]
    fn mutated_input_never_panics_a_parser() {
        let seeds: [(Target, &[u8]); 13] = [
            (avro_rpc, include_bytes!("../../tests/data/flume/avro-rpc-plain.client.bin")),
            (avro_rpc, include_bytes!("../../tests/data/flume/avro-rpc-deflate.client.bin")),
            (avro_rpc, include_bytes!("../../tests/data/flume/avro-rpc-handshake.client.bin")),
            (thrift_rpc, include_bytes!("../../tests/data/flume/thrift-compact.client.bin")),
            (thrift_rpc, include_bytes!("../../tests/data/flume/thrift-compact.server.bin")),
            (thrift_rpc, b"\0\0\0\x1f\x80\x01\0\x01\0\0\0\x06append\0\0\0\x01\x0c\0\x01\x0b\0\x02\0\0\0\x01x\0\0"),
            (http_message, b"POST /?a=%41+b&c HTTP/1.1\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n[{}]"),
            (http_message, b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4;x\r\n[{}]\r\n0\r\nA: b\r\n\r\n"),
            (http_message, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"),
            (json_events, JSON),
            (syslog, b"<34>Oct  1 22:14:15 host su: failed\n\njunk\n<1>1 - - text"),
            (syslog, b"<165>1 2003-10-11T22:14:15.003-07:00 host app - - a line that is long enough to be split in two, as it is\n"),
            (key_store, include_bytes!("../../tests/data/tls/self-signed.jks")),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (target, seed) in seeds {
            assert!(target(seed) > 0, "{}", seed.escape_ascii());
            for _ in 0..1000 {
                let mut bytes = seed.to_vec();
                for _ in 0..random.usize(1..4) {
                    let at = random.usize(..bytes.len());
                    match random.u8(..5) {
                        0 => _ = bytes.remove(at),
                        1 => bytes.insert(at, seed[random.usize(..seed.len())]),
                        2 => bytes[at] = *random.choice(&[0, 1, b'9', 0x7F, 0x80, 0xFF]).unwrap(),
                        _ => bytes[at] ^= 1 << random.u8(..8),
                    }
                }
                target(&bytes);
            }
        }
    }
}
