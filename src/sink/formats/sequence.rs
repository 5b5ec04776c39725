//! Hadoop's SequenceFile, version 6. The key is the event's time, and the value its body.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use super::{Codec, new_sync_marker};
use crate::config::choice;
use crate::event::Batch;
use crate::sink::serializer::{Encoder, Format};
use crate::system::Clock;

const KEY_CLASS: &str = "org.apache.hadoop.io.LongWritable";
const KEY_BYTES: usize = 8;
/// Between the sync markers of a file that is not compressed.
const SYNC_BYTES: usize = 100 << 10;
/// Of keys and values in a compressed block, as Hadoop's default.
const BLOCK_BYTES: usize = 1_000_000;

choice! { pub enum ValueClass { Bytes = "Writable", Text = "Text" } }

#[derive(Clone, Copy)]
pub struct SequenceFile {
    pub values: ValueClass,
    pub codec: Option<Codec>,
}

impl Format for SequenceFile {
    fn start(&self, clock: &Arc<dyn Clock>, _: Option<&str>) -> Box<dyn Encoder> {
        let (marker, block) = (new_sync_marker(), Block::default());
        Box::new(Writer { format: *self, clock: clock.clone(), marker, has_header: false, unmarked_bytes: 0, block })
    }
}

struct Writer {
    format: SequenceFile,
    clock: Arc<dyn Clock>,
    marker: [u8; 16],
    has_header: bool,
    unmarked_bytes: usize,
    block: Block,
}

/// Without a codec, `values` holds whole records and the rest stays empty.
#[derive(Default)]
struct Block {
    keys: Vec<u8>,
    value_lengths: Vec<u8>,
    values: Vec<u8>,
}

impl ValueClass {
    fn name(self) -> &'static str {
        match self {
            Self::Bytes => "org.apache.hadoop.io.BytesWritable",
            Self::Text => "org.apache.hadoop.io.Text",
        }
    }

    /// Returns how many bytes it added.
    fn put(self, out: &mut Vec<u8>, body: &[u8]) -> usize {
        let start = out.len();
        match self {
            Self::Bytes => out.extend((body.len() as u32).to_be_bytes()),
            Self::Text => put_length(out, body.len()),
        }
        out.extend_from_slice(body);
        out.len() - start
    }
}

/// Hadoop's variable-length integer.
fn put_length(out: &mut Vec<u8>, length: usize) {
    if length < 128 {
        return out.push(length as u8);
    }
    let bytes = &(length as u64).to_be_bytes()[(length as u64).leading_zeros() as usize / 8..];
    out.push((-112 - bytes.len() as i8) as u8);
    out.extend(bytes);
}

impl Writer {
    fn header(&self) -> Vec<u8> {
        let (mut header, codec) = (b"SEQ\x06".to_vec(), self.format.codec);
        for class in [KEY_CLASS, self.format.values.name()] {
            ValueClass::Text.put(&mut header, class.as_bytes());
        }
        // Compressed, and by block.
        header.extend([u8::from(codec.is_some()); 2]);
        if let Some(codec) = codec {
            ValueClass::Text.put(&mut header, codec.class().as_bytes());
        }
        let metadata_entries = [0; 4];
        [&header[..], &metadata_entries, &self.marker].concat()
    }

    fn put_marker(&self, out: &mut Vec<u8>) {
        out.extend([0xFF; 4].iter().chain(&self.marker));
    }

    fn put_record(&mut self, key: i64, body: &[u8]) {
        if self.unmarked_bytes >= SYNC_BYTES {
            self.block.values.extend([0xFF; 4].iter().chain(&self.marker));
            self.unmarked_bytes = 0;
        }
        let records = &mut self.block.values;
        let start = records.len();
        records.extend_from_slice(&(KEY_BYTES as u64).to_be_bytes());
        records.extend_from_slice(&key.to_be_bytes());
        let length = KEY_BYTES + self.format.values.put(records, body);
        records[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
        self.unmarked_bytes += length;
    }
}

impl Encoder for Writer {
    fn encode(&mut self, batch: &Batch, events: Range<usize>, out: &mut dyn Write) -> io::Result<()> {
        let times = batch.column("timestamp");
        let (mut now, mut last) = (None, None);
        for event in events {
            let code = times.map_or(0, |times| times.code(event));
            let key = match last {
                Some((last_code, key)) if last_code == code => key,
                _ => (times.and_then(|times| times.value_of(code)?.parse().ok()))
                    .unwrap_or_else(|| *now.get_or_insert_with(|| self.clock.now_ms() as i64)),
            };
            last = Some((code, key));
            if self.format.codec.is_some() {
                self.block.keys.extend_from_slice(&key.to_be_bytes());
                let length = self.format.values.put(&mut self.block.values, batch.body(event));
                put_length(&mut self.block.value_lengths, length);
            } else {
                self.put_record(key, batch.body(event));
            }
            if self.block.keys.len() + self.block.values.len() >= BLOCK_BYTES {
                self.checkpoint(out)?;
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            out.write_all(&self.header())?;
        }
        let Block { keys, value_lengths, values } = std::mem::take(&mut self.block);
        let Some(codec) = self.format.codec.filter(|_| !keys.is_empty()) else { return out.write_all(&values) };
        let (mut block, mut packed, records) = (Vec::new(), Vec::new(), keys.len() / KEY_BYTES);
        self.put_marker(&mut block);
        put_length(&mut block, records);
        for part in [vec![KEY_BYTES as u8; records], keys, value_lengths, values] {
            packed.clear();
            codec.pack_whole(&part, &mut packed)?;
            put_length(&mut block, packed.len());
            block.extend_from_slice(&packed);
        }
        out.write_all(&block)
    }

    fn fork(&self) -> Option<Box<dyn Encoder>> {
        let (clock, block) = (self.clock.clone(), Block::default());
        Some(Box::new(Self { clock, has_header: true, unmarked_bytes: SYNC_BYTES, block, ..*self }))
    }
}
