//! Two calls of Hadoop's `QJournalProtocol`. Neither carries an epoch or a committed txid, so neither changes one.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::decode::cursor::Cursor;
use crate::decode::protobuf::{Value, for_each_field};

const PROTOCOL: &str = "org.apache.hadoop.hdfs.qjournal.protocol.QJournalProtocol";
/// The magic, version 9, the default service class and no SASL.
const PREAMBLE: &[u8] = b"hrpc\x09\x00\x00";
const CONTEXT_CALL_ID: i32 = -3;
const USER: &str = "millrace";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_SIZE: usize = 256 << 10;

pub(super) struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    call_id: i32,
}

impl Connection {
    pub fn open(address: &str) -> io::Result<Self> {
        let mut result = Err(io::Error::other("the name has no address"));
        for peer in address.to_socket_addrs()? {
            result = result.or_else(|_| Ok((TcpStream::connect_timeout(&peer, CONNECT_TIMEOUT)?, peer)));
        }
        let (mut stream, peer) = result?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(CALL_TIMEOUT))?;
        let context = Message::default().bytes(2, Message::default().bytes(1, USER).0).bytes(3, PROTOCOL);
        stream.write_all(&[PREAMBLE, &packet(&[call_header(CONTEXT_CALL_ID), context])].concat())?;
        Ok(Self { stream, peer, call_id: 0 })
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Whether the node's segment that starts at `segment` reaches `txid`, which must lie after that start.
    pub fn holds(&mut self, journal_id: &str, segment: u64, txid: u64) -> io::Result<bool> {
        // The end that a node reports for an open segment is a counter, which can be left over from an older segment.
        // But it lists a segment that starts before the txid asked for only if it finds that txid in the file.
        let reply = self.call("getEditLogManifest", request(journal_id).number(2, txid).number(4, 1))?;
        manifest_holds(&reply, segment, txid)
    }

    pub fn last_promised_epoch(&mut self, journal_id: &str) -> io::Result<u64> {
        number_field(&self.call("getJournalState", request(journal_id))?, 1).ok_or_else(malformed)
    }

    fn call(&mut self, method: &str, request: Message) -> io::Result<Vec<u8>> {
        let deadline = Instant::now() + CALL_TIMEOUT;
        self.call_id = self.call_id.checked_add(1).unwrap_or(1);
        let method = Message::default().bytes(1, method).bytes(2, PROTOCOL).number(3, 1);
        self.stream.write_all(&packet(&[call_header(self.call_id), method, request]))?;

        let size = Cursor(&self.receive(4, deadline)?).count().filter(|&size| size <= MAX_REPLY_SIZE);
        let reply = self.receive(size.ok_or_else(malformed)?, deadline)?;
        result_of(&reply, self.call_id)
    }

    /// The deadline covers all the reads, so a peer cannot hold the thread by sending a byte at a time.
    fn receive(&mut self, size: usize, deadline: Instant) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        let mut filled = 0;
        while filled < size {
            let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
            self.stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
            match self.stream.read(&mut bytes[filled..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => filled += count,
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(bytes)
    }
}

pub(crate) fn result_of(reply: &[u8], call_id: i32) -> io::Result<Vec<u8>> {
    let mut reply = Cursor(reply);
    let header = reply.delimited().ok_or_else(malformed)?;
    if number_field(header, 2) != Some(0) {
        let message = String::from_utf8_lossy(bytes_field(header, 5).ok_or_else(malformed)?);
        let summary: String = message.chars().take_while(|c| !c.is_control()).take(200).collect();
        return Err(io::Error::other(format!("it refused: {summary}")));
    }
    let is_ours = number_field(header, 1) == u64::try_from(call_id).ok();
    reply.delimited().filter(|_| is_ours).map(<[u8]>::to_vec).ok_or_else(malformed)
}

pub(crate) fn manifest_holds(reply: &[u8], segment: u64, txid: u64) -> io::Result<bool> {
    let mut holds = false;
    for_each_field(bytes_field(reply, 1).ok_or_else(malformed)?, |number, value| {
        if let (1, Value::Bytes(log)) = (number, value) {
            // An unknown end is a negative number.
            let reaches = i64::try_from(number_field(log, 2)?).is_ok_and(|end| end.cast_unsigned() >= txid);
            holds |= number_field(log, 1)? == segment && reaches;
        }
        Some(())
    })
    .ok_or_else(malformed)?;
    Ok(holds)
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the reply is not a JournalNode's; check that this is its RPC port")
}

fn request(journal_id: &str) -> Message {
    Message::default().bytes(1, Message::default().bytes(1, journal_id).0)
}

/// A protobuf call in one packet. The client id serves only a retry cache, which these calls do not use.
fn call_header(call_id: i32) -> Message {
    let zigzag = (call_id << 1 ^ call_id >> 31).cast_unsigned();
    Message::default().number(1, 2).number(2, 0).number(3, zigzag.into()).bytes(4, b"millrace-editlog")
}

fn packet(messages: &[Message]) -> Vec<u8> {
    let body = messages.iter().fold(Message::default(), |body, message| body.delimited(&message.0)).0;
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

fn number_field(message: &[u8], wanted: u64) -> Option<u64> {
    match field(message, wanted)? {
        Value::Number(number) => Some(number),
        Value::Bytes(_) => None,
    }
}

fn bytes_field(message: &[u8], wanted: u64) -> Option<&[u8]> {
    match field(message, wanted)? {
        Value::Bytes(bytes) => Some(bytes),
        Value::Number(_) => None,
    }
}

fn field(message: &[u8], wanted: u64) -> Option<Value<'_>> {
    let mut found = None;
    for_each_field(message, |number, value| {
        if number == wanted {
            found = Some(value);
        }
        Some(())
    })?;
    found
}

/// A protobuf message being written.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2).delimited(value.as_ref())
    }

    fn delimited(self, value: &[u8]) -> Self {
        let mut message = self.varint(value.len() as u64);
        message.0.extend(value);
        message
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}
