//! `CompressedStream`: another format, through a codec.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use super::codec::{Codec, Stream};
use crate::event::Batch;
use crate::sink::serializer::{Chooser, Encoder, Format};
use crate::system::Clock;

/// More at once would compress no better.
const MEMBER_BYTES: usize = 2 << 20;

pub struct Compressed {
    pub inner: Arc<dyn Format>,
    pub codec: Codec,
}

impl Format for Compressed {
    fn start(&self, clock: &Arc<dyn Clock>, schema: Option<&str>) -> Box<dyn Encoder> {
        Box::new(Packer { inner: self.inner.start(clock, schema), stream: Stream::new(self.codec), raw: Vec::new() })
    }

    fn chooser(&self) -> Option<Box<dyn Chooser>> {
        self.inner.chooser()
    }
}

struct Packer {
    inner: Box<dyn Encoder>,
    stream: Stream,
    raw: Vec<u8>,
}

impl Packer {
    fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = Vec::new();
        self.stream.pack(&std::mem::take(&mut self.raw), &mut packed)?;
        out.write_all(&packed)
    }
}

impl Encoder for Packer {
    fn encode(&mut self, batch: &Batch, events: Range<usize>, out: &mut dyn Write) -> io::Result<()> {
        self.inner.encode(batch, events, &mut self.raw)?;
        if self.raw.len() >= MEMBER_BYTES { self.flush(out) } else { Ok(()) }
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.inner.checkpoint(&mut self.raw)?;
        self.flush(out)
    }

    fn ending(&self) -> Vec<u8> {
        self.stream.ending()
    }

    fn fork(&self) -> Option<Box<dyn Encoder>> {
        Some(Box::new(Self { inner: self.inner.fork()?, stream: self.stream.fork()?, raw: Vec::new() }))
    }
}
