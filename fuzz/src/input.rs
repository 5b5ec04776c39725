//! Turns a fuzzer's bytes into what targets need.

use millrace::internals::{Batch, Document, Options};

/// The first lines, and then all the rest. Those that are missing are empty.
pub fn lines<const N: usize>(bytes: &[u8]) -> [&[u8]; N] {
    let mut parts = bytes.splitn(N, |&byte| byte == b'\n');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `text` as a key or a value of a properties file.
pub fn escaped(text: &str) -> String {
    let escape = |unit: u16| match char::from_u32(unit.into()) {
        Some(plain) if plain.is_ascii_alphanumeric() || "./".contains(plain) => plain.to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// Whether a config gives `value` to its component as it is, with no trimming or substitution.
pub fn is_kept(value: &str) -> bool {
    !value.is_empty() && !value.contains("${") && value.trim_matches(|character| character <= ' ') == value
}

/// `keys` as those of the component `x`.
pub fn component(keys: &[(&str, &str)]) -> Document {
    let system_properties = [("user.timezone".into(), "UTC".into())].into();
    let mut document = Document::new(Options { is_checking: true, system_properties, ..Options::default() });
    let lines: String = keys.iter().map(|(key, value)| format!("x.{key} = {}\n", escaped(value))).collect();
    document.add("fuzz", lines.as_bytes());
    document
}

/// The headers, in the order of their names, and the body.
pub type Event = (Vec<(String, String)>, Vec<u8>);

pub fn events_of(batch: &Batch) -> Vec<Event> {
    let event = |at| {
        let mut headers: Vec<_> = batch.headers(at).map(|(name, value)| (name.into(), value.into())).collect();
        headers.sort();
        (headers, batch.body(at).to_vec())
    };
    (0..batch.len()).map(event).collect()
}

/// An event for each line, whose fields between commas are the headers `names`. An empty field is no header.
pub fn batch_of(text: &[u8], names: &[&str]) -> Batch {
    let mut batch = Batch::default();
    for (event, line) in text.split(|&byte| byte == b'\n').enumerate() {
        batch.push(line);
        let fields = names.iter().zip(line.split(|&byte| byte == b',')).filter(|(_, value)| !value.is_empty());
        fields.for_each(|(name, value)| batch.column_mut(name).set(event, value));
    }
    batch
}
