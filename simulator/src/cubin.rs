//! Reads a CUBIN, which is a 64-bit little-endian ELF file.

use std::collections::HashMap;
use std::ffi::CStr;

use crate::error::{Result, fail};

pub const MAGIC: &[u8] = b"\x7fELF";
pub const HEADER_BYTES: usize = 64;
const SECTION_HEADER_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;

/// What the assembler gave a kernel, which its PTX does not show.
#[derive(Clone, Copy, Default)]
pub struct Resources {
    pub registers: usize,
    pub local_bytes: usize,
}

/// The least size of the file with this header: NVRTC writes sections before their table.
pub fn size(header: &[u8]) -> Option<usize> {
    Some(number(header, 0x28, 8)? + number(header, 0x3c, 2)? * SECTION_HEADER_BYTES)
}

/// The PTX that `-lineinfo` leaves in the file, with a NUL after each line.
pub fn ptx(image: &[u8]) -> Result<String> {
    let Some(text) = section(image, ".nv_debug_ptx_txt") else {
        fail!(InvalidImage, "the CUBIN holds no PTX: compile it with -lineinfo");
    };
    Ok(String::from_utf8_lossy(text).replace('\0', "\n"))
}

/// Each function's resources, by name.
///
/// `.nv.info` is a list of records: a format byte, an attribute byte and a 16-bit value. In
/// format 4 that value is the size of a payload, which for ours is a symbol index and a count.
pub fn resources(image: &[u8]) -> Option<HashMap<&str, Resources>> {
    const REGISTERS: u8 = 0x2f;
    const STACK_BYTES: u8 = 0x12;
    let (symbols, names) = (section(image, ".symtab")?, section(image, ".strtab")?);
    let mut records = section(image, ".nv.info")?;
    let mut found = HashMap::<_, Resources>::new();
    while let &[format, attribute, ..] = records {
        let payload = if format == 4 { number(records, 2, 2)? } else { 0 };
        if matches!(attribute, REGISTERS | STACK_BYTES) {
            let name = number(symbols, number(records, 4, 4)? * SYMBOL_BYTES, 4)?;
            let resources = found.entry(string(names, name)?).or_default();
            match attribute {
                REGISTERS => resources.registers = number(records, 8, 4)?,
                _ => resources.local_bytes = number(records, 8, 4)?,
            }
        }
        records = records.get(4 + payload..)?;
    }
    Some(found)
}

pub fn section<'a>(image: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let table = image.get(number(image, 0x28, 8)?..size(image)?)?;
    let mut headers = table.chunks(SECTION_HEADER_BYTES);
    let contents = |header| image.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
    let names = contents(headers.clone().nth(number(image, 0x3e, 2)?)?)?;
    contents(
        headers
            .find(|header| number(header, 0, 4).and_then(|at| string(names, at)) == Some(name))?,
    )
}

pub fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    let bytes = bytes.get(at..at + size)?;
    Some(bytes.iter().rfold(0, |n, &byte| n << 8 | byte as usize))
}

fn string(table: &[u8], at: usize) -> Option<&str> {
    CStr::from_bytes_until_nul(table.get(at..)?).ok()?.to_str().ok()
}
