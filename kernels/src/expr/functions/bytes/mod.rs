//! Functions of the bytes of a string or a binary value: hashes and encodings.

mod constants;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Builder;
use crate::column::Repr;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[
    ("decode", |args, result| by_method("decode", decode, args, result)),
    ("digest", |args, result| by_method("digest", digest, args, result)),
    ("encode", |args, result| by_method("encode", encode, args, result)),
    ("md5", |args, result| digest("md5", args, result)),
    ("sha224", |args, result| digest("sha224", args, result)),
    ("sha256", |args, result| digest("sha256", args, result)),
    ("sha384", |args, result| digest("sha384", args, result)),
    ("sha512", |args, result| digest("sha512", args, result)),
];

/// Builds a function whose second argument names its method.
fn by_method(
    name: &str,
    build: fn(&str, &[Expr], &DataType) -> Built,
    args: &[Expr],
    result: &DataType,
) -> Built {
    match args.split_last().and_then(|(method, rest)| Some((method.as_string()?, rest))) {
        Some((method, rest)) => build(method, rest, result),
        None => refuse(format_args!("{name} with a method that is null or not a constant")),
    }
}

/// Returns the only argument, which must be a string or a binary value.
fn bytes(args: &[Expr]) -> Built {
    match args {
        [value] if Repr::of(value.data_type()) == Repr::String => Ok(value.clone()),
        _ => refuse(format_args!(
            "a hash or an encoding of ({})",
            args.iter().map(Expr::data_type).join(", ")
        )),
    }
}

/// The function `md5` alone gives a string, of hexadecimal digits.
fn digest(algorithm: &str, args: &[Expr], result: &DataType) -> Built {
    let md5 = |name, size| (Function::new("md5.cuh", name).bounded(size), constants::md5());
    let sha2 = |word_bits, bits| {
        let name = format!("sha2_digest<u{word_bits}, {}>", bits / 8);
        (Function::new("sha2.cuh", name).bounded(bits / 8), constants::sha2(bits))
    };
    let (function, constants) = match algorithm {
        "md5" if result.is_string() => md5("md5_digest<true>", 32),
        "md5" => md5("md5_digest<false>", 16),
        "sha224" => sha2(32, 224),
        "sha256" => sha2(32, 256),
        "sha384" => sha2(64, 384),
        "sha512" => sha2(64, 512),
        _ => return refuse(format_args!("the digest {algorithm:?}")),
    };
    Ok(function.building_string().of(vec![bytes(args)?, Expr::table(constants)], result.clone()))
}

fn encode(encoding: &str, args: &[Expr], result: &DataType) -> Built {
    let name = match encoding {
        "hex" => "encode_bytes<4, false>",
        "base64" => "encode_bytes<6, false>",
        "base64pad" => "encode_bytes<6, true>",
        _ => return refuse(format_args!("the encoding {encoding:?}")),
    };
    Ok(Function::new("encoding.cuh", name).building_string().of(vec![bytes(args)?], result.clone()))
}

fn decode(encoding: &str, args: &[Expr], result: &DataType) -> Built {
    let name = match encoding {
        "hex" => "decode_digits<4>",
        "base64" | "base64pad" => "decode_digits<6>",
        _ => return refuse(format_args!("the encoding {encoding:?}")),
    };
    let function = Function::new("encoding.cuh", name).building_string().failing(Failure::Error);
    Ok(function.of(vec![bytes(args)?], result.clone()))
}
