//! Finds the CUDA source of a line of PTX.
//!
//! A CUBIN's PTX has lost its `.loc` directives. But it has two DWARF line tables, which give the
//! PTX line and the source line of each machine instruction.

use std::ffi::CStr;
use std::iter::successors;

use crate::cubin;

#[derive(Default)]
pub struct Lines {
    ptx: Table,
    cuda: Table,
}

impl Lines {
    pub fn of(image: &[u8]) -> Option<Self> {
        let table = |name| Table::parse(cubin::section(image, name)?);
        Some(Self { ptx: table(".nv_debug_line_sass")?, cuda: table(".debug_line")? })
    }

    /// The place, then those that it was inlined at. `None` if the assembler merged the line away.
    pub fn source_of(&self, ptx_line: u32) -> Option<String> {
        let (function, address) = self.ptx.functions.iter().enumerate().find_map(|(i, rows)| {
            Some((i, rows.iter().find(|row| row.line == i64::from(ptx_line))?.address))
        })?;
        let rows = self.cuda.functions.get(function)?;
        let innermost = rows.iter().rposition(|row| row.address <= address);
        let caller = |&at: &usize| rows[at].caller.checked_sub(1).filter(|&caller| caller < at);
        let places = successors(innermost, caller).map(|at| {
            let Row { file, line, .. } = rows[at];
            Some(format!("{}:{line}", self.cuda.files.get(file.checked_sub(1)?)?))
        });
        Some(places.collect::<Option<Vec<_>>>()?.join(" from "))
    }
}

#[derive(Clone, Copy)]
struct Row {
    /// From the start of its function.
    address: u64,
    line: i64,
    /// These two count from 1. `caller` is the row that this one was inlined at, or 0.
    file: usize,
    caller: usize,
}

#[derive(Default)]
struct Table {
    files: Vec<String>,
    functions: Vec<Vec<Row>>,
}

impl Table {
    /// Reads as much of DWARF 2 as the assembler writes.
    fn parse(section: &[u8]) -> Option<Self> {
        const FIRST: Row = Row { address: 0, line: 1, file: 1, caller: 0 };
        const END_OF_FUNCTION: u8 = 1;
        const INLINED_AT: u8 = 0x90;
        let (header, program) =
            section.get(10..)?.split_at_checked(cubin::number(section, 6, 4)?)?;
        let (mut header, mut program) = (Reader(header), Reader(program));
        let &[_, _, line_base, line_range @ (1..), first_special @ (1..)] = header.take(5)? else {
            return None;
        };
        header.take(usize::from(first_special) - 1)?;
        while !header.text()?.is_empty() {}
        let mut table = Self::default();
        while let Some(file) = header.text().filter(|file| !file.is_empty()) {
            table.files.push(file.into());
            (0..3).try_for_each(|_| header.unsigned().map(drop))?;
        }

        let (mut row, mut rows) = (FIRST, Vec::new());
        while let Some(&[opcode]) = program.take(1) {
            match opcode {
                _ if opcode >= first_special => {
                    let step = opcode - first_special;
                    row.address += u64::from(step / line_range);
                    row.line += i64::from(line_base as i8) + i64::from(step % line_range);
                    rows.push(row);
                }
                0 => match program.unsigned().and_then(|size| program.take(size as usize))? {
                    [END_OF_FUNCTION] => {
                        table.functions.push(std::mem::take(&mut rows));
                        row = FIRST;
                    }
                    [INLINED_AT, rest @ ..] => row.caller = Reader(rest).unsigned()? as usize,
                    _ => {}
                },
                1 => rows.push(row),
                2 => row.address += program.unsigned()?,
                3 => row.line += program.signed()?,
                4 => row.file = program.unsigned()? as usize,
                _ => return None,
            }
        }
        Some(table)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn text(&mut self) -> Option<&'a str> {
        let text = CStr::from_bytes_until_nul(self.0).ok()?.to_str().ok()?;
        self.take(text.len() + 1).map(|_| text)
    }

    /// A LEB128 number, which has seven bits in each byte.
    fn unsigned(&mut self) -> Option<u64> {
        let bytes = self.take(self.0.iter().take(8).position(|&byte| byte < 0x80)? + 1)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
    }

    fn signed(&mut self) -> Option<i64> {
        let (before, number) = (self.0.len(), self.unsigned()?);
        let unused = 64 - 7 * (before - self.0.len());
        Some((number as i64) << unused >> unused)
    }
}
