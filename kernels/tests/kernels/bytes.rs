//! Hashes and encodings, against the crates that DataFusion uses.

use arrow::datatypes::DataType::{Binary, Utf8, Utf8View};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use itertools::Itertools;
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::row_by_row::{call, check};
use super::*;

/// Random bytes of every length up to past two blocks of SHA-512, and some nulls.
fn messages() -> BinaryArray {
    let rng = &mut Rng::with_seed(1);
    let message = |size| Some((0..size).map(|_| rng.u8(..)).collect_vec());
    (0..270).chain([1000]).map(message).chain([None, None]).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    digits
        .chunks(2)
        .map(|pair| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8))
        .collect()
}

#[test]
fn hashes_and_encodings_agree_at_every_length() {
    let messages = messages();
    let binary = |hash: fn(&[u8]) -> Vec<u8>| -> ArrayRef {
        Arc::new(BinaryArray::from_iter(messages.iter().map(|bytes| bytes.map(hash))))
    };
    let text = |encode: fn(&[u8]) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter(messages.iter().map(|bytes| bytes.map(encode))))
    };
    let cases: [(_, &[&str], _); 9] = [
        ("md5", &[], text(|bytes| hex(&Md5::digest(bytes)))),
        ("digest", &["md5"], binary(|bytes| Md5::digest(bytes).to_vec())),
        ("sha224", &[], binary(|bytes| Sha224::digest(bytes).to_vec())),
        ("sha256", &[], binary(|bytes| Sha256::digest(bytes).to_vec())),
        ("digest", &["sha384"], binary(|bytes| Sha384::digest(bytes).to_vec())),
        ("sha512", &[], binary(|bytes| Sha512::digest(bytes).to_vec())),
        ("encode", &["hex"], text(hex)),
        ("encode", &["base64"], text(|bytes| STANDARD_NO_PAD.encode(bytes))),
        ("encode", &["base64pad"], text(|bytes| STANDARD.encode(bytes))),
    ];
    let exprs = cases.each_ref().map(|(name, constants, expected)| {
        call(name, &Binary, constants, expected.data_type()).unwrap()
    });
    let (stream, types) = (stream(), exprs.each_ref().map(|expr| expr.data_type().clone()));
    let batch = RecordBatch::try_from_iter([("", Arc::new(messages.clone()) as ArrayRef)]).unwrap();
    let actual = fetch(&stream, [upload(&stream, &batch).project(&exprs)], &types);
    for (actual, (name, constants, expected)) in actual.columns().iter().zip(&cases) {
        assert_eq!(actual, expected, "{name} {constants:?}");
    }
}

/// Encodes the shorter messages, and damages half of them, most often near the end.
fn check_decoding(
    encoding: &str,
    encode: impl Fn(&[u8]) -> String,
    decode: impl Fn(&[u8]) -> Option<Vec<u8>>,
) {
    let (rng, messages) = (&mut Rng::with_seed(2), messages());
    let mut damaged = |bytes| {
        let mut digits = encode(bytes).into_bytes();
        for _ in 0..rng.usize(..4).saturating_sub(1) {
            let at = digits.len().saturating_sub(rng.choice([0, 0, 1, 1, 2, 3, 11]).unwrap());
            let end = digits.len().min(at + rng.usize(..2));
            let new = rng.choice(*b"====AFGQfgz09+/-_ \n\0@[`{:\xC3").filter(|_| rng.u8(..4) > 0);
            digits.splice(at..end, new);
        }
        digits
    };
    let prefixes = messages.iter().map(|bytes| bytes.map(|bytes| &bytes[..bytes.len() % 23]));
    let texts = BinaryArray::from_iter(prefixes.map(|bytes| bytes.map(&mut damaged)));
    let expr = call("decode", &Binary, &[encoding], &Binary).unwrap();
    let decoded = check(&expr, &(Arc::new(texts.clone()) as _), encoding, |row| {
        Some(Arc::new(BinaryArray::from_iter_values([decode(texts.value(row))?])))
    });
    assert!((100..250).contains(&decoded), "{decoded}");
}

#[test]
fn decoding_accepts_what_stock_does() {
    let any_padding =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, any_padding);
    let base64 = |digits: &[u8]| engine.decode(digits).ok();
    check_decoding("hex", hex, unhex);
    check_decoding("hex", |bytes| hex(bytes).to_uppercase(), unhex);
    check_decoding("base64", |bytes| STANDARD_NO_PAD.encode(bytes), base64);
    check_decoding("base64pad", |bytes| STANDARD.encode(bytes), base64);
}

#[test]
fn other_methods_are_refused() {
    assert!(call("digest", &Utf8, &["blake3"], &Binary).is_err());
    assert!(call("encode", &Binary, &["HEX"], &Utf8).is_err());
    assert!(call("md5", &DataType::Int64, &[], &Utf8View).is_err());
    assert!(Expr::function("decode", &[column(2), column(2)], &Binary).is_err());
}
