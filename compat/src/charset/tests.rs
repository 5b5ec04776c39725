//! The expected values are Java 8's.

use proptest::prelude::*;

use super::{Charset, OnError};

fn decode(name: &str, bytes: &[u8], on_error: OnError) -> (String, Result<(), usize>) {
    let mut out = Vec::new();
    let outcome = Charset::for_name(name).unwrap().decode(bytes, on_error, &mut out);
    (String::from_utf8(out).unwrap(), outcome)
}

#[test]
fn names() {
    for (alias, name) in [("utf8", "UTF-8"), ("L1", "ISO-8859-1"), ("unicode", "UTF-16"), ("cp936", "GBK")] {
        assert_eq!(Charset::for_name(alias).unwrap().to_string(), name);
    }
    for unknown in ["", "UTF_8", "latin-1", " UTF-8"] {
        assert_eq!(Charset::for_name(unknown), None, "{unknown}");
    }
}

#[test]
fn decoding() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("UTF-8", b"\xC3\xA9\xFF\xE2\x82z", "é\u{FFFD}\u{FFFD}z"),
        ("UTF-8", b"\xED\xA0\x80z", "\u{FFFD}z"),
        ("UTF-8", b"\xEF\xBB\xBFz", "\u{FEFF}z"),
        ("UTF-16", b"\xFF\xFEz\x00", "z"),
        ("UTF-16", b"\x00z\xD8=\xDE\x00", "z😀"),
        ("UTF-16LE", b"\xFF\xFEz\x00y", "\u{FEFF}z\u{FFFD}"),
        ("UTF-16BE", b"\xD8\x00\x00y\x00z", "\u{FFFD}z"),
        ("UTF-16BE", b"\xD8\x00\x00\n\x00z", "\u{FFFD}\nz"),
        ("UTF-32", b"\xFF\xFE\x00\x00z\x00\x00\x00", "z"),
        ("ascii", b"z\xE9", "z\u{FFFD}"),
        ("latin1", b"\x80\xE9", "\u{80}é"),
        ("Cp1252", b"\x80\x81", "€\u{FFFD}"),
        ("KOI8-U", b"\xAE\xC1", "╝а"),
        ("GBK", b"\xD6\xD0\xA8\x92", "中♁"),
        ("GB2312", b"\xA1\xA4", "・"),
        ("SJIS", b"\x93\xFA\x81`", "日〜"),
        ("MS932", b"\x93\xFA\x81`", "日～"),
        ("EUC-JP", b"\xA1\xF1", "¢"),
        ("EUC-KR", b"\xC7\xD1\xC7", "한\u{FFFD}"),
    ];
    for &(name, bytes, text) in cases {
        assert_eq!(decode(name, bytes, OnError::Replace), (text.into(), Ok(())), "{name}");
    }
}

#[test]
fn encoding() {
    let cases: &[(&str, &str, &[u8])] = &[
        ("UTF-16", "z", b"\xFE\xFF\x00z"),
        ("UTF-16", "", b""),
        ("UTF-16LE", "😀", b"=\xD8\x00\xDE"),
        ("UTF-32", "z", b"\x00\x00\x00z"),
        ("ISO-8859-1", "é€😀", b"\xE9??"),
        ("windows-1252", "é€", b"\xE9\x80"),
        ("Shift_JIS", "日〜한", b"\x93\xFA\x81`?"),
        ("GBK", "中z", b"\xD6\xD0z"),
    ];
    for &(name, text, bytes) in cases {
        let mut out = Vec::new();
        Charset::for_name(name).unwrap().encode(text, &mut out);
        assert_eq!(out, bytes, "{name}");
    }
}

#[test]
fn a_failure_gives_the_offset_of_the_bad_byte() {
    assert_eq!(decode("UTF-8", b"yz\xFFz", OnError::Fail), ("yz".into(), Err(2)));
    assert_eq!(decode("UTF-16", b"\xFF\xFEz\0\0\xDC", OnError::Fail), ("z".into(), Err(4)));
    assert_eq!(decode("GBK", b"\xD6\xD0\xFF", OnError::Fail), ("中".into(), Err(2)));
    assert_eq!(decode("US-ASCII", b"y\x80z", OnError::Ignore), ("yz".into(), Ok(())));
}

proptest! {
    #![proptest_config(crate::seeded(1_000))]

    #[test]
    fn any_bytes_decode_to_utf8(name in NAMES, bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        let (replaced, _) = decode(&name, &bytes, OnError::Replace);
        let (before_error, outcome) = decode(&name, &bytes, OnError::Fail);
        prop_assert!(replaced.starts_with(&before_error));
        prop_assert!(outcome.err().is_none_or(|offset| offset < bytes.len()));
    }
}

const NAMES: &str = "UTF-8|UTF-16|UTF-32LE|cp1252|GB2312|GB18030|Big5|SJIS|EUC-JP|EUC-KR";

#[test]
fn long_texts_survive_a_round_trip() {
    let text = "a line that is plain for a while, 日本〜\n".repeat(200);
    for name in ["UTF-8", "UTF-16", "UTF-16LE", "UTF-32", "GB18030", "Shift_JIS", "EUC-JP"] {
        let mut bytes = Vec::new();
        Charset::for_name(name).unwrap().encode(&text, &mut bytes);
        assert_eq!(decode(name, &bytes, OnError::Fail), (text.clone(), Ok(())), "{name}");
    }
}
