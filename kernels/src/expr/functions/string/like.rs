//! `LIKE` and `ILIKE`. A constant pattern becomes searches that take linear time.

use super::signature::Kind::Utf8;
use arrow::datatypes::DataType;
use arrow::datatypes::UInt64Type;

use super::signature::fit;
use super::{regex, string, unicode};
use crate::device::abi;
use crate::expr::build::Built;
use crate::expr::{Expr, Function};

/// Each piece between two `%`s adds a search loop, and so compile time.
const MAX_INNER_PIECES: usize = 4;

pub(super) fn exactly(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8], None)?;
    Ok(by_needles(&args[0], &args[1]).unwrap_or_else(|| general(args, false, result)))
}

pub(super) fn in_any_case(args: &[Expr], result: &DataType) -> Built {
    Ok(general(fit(args, &[Utf8, Utf8], None)?, true, result))
}

/// Compiles a constant pattern whose only wildcard is `%` into substring searches, so that no row
/// has to interpret the pattern.
fn by_needles(value: &Expr, pattern: &Expr) -> Option<Expr> {
    let pattern = pattern.as_string()?;
    let (prefix, rest) = pattern.split_once('%')?;
    let (inner, suffix) = rest.rsplit_once('%').unwrap_or(("", rest));
    let inner = inner.split('%').filter(|piece| !piece.is_empty());
    if pattern.contains(['_', '\\']) || inner.clone().count() > MAX_INNER_PIECES {
        return None;
    }
    let step = |name: &str, piece: &str, at: Option<Expr>, result: DataType| {
        let args = [value.clone(), string(piece)].into_iter().chain(at).collect();
        Function::new("needle.cuh", name).of(args, result)
    };
    let start = step("past_prefix", prefix, None, DataType::UInt32);
    let end = inner.fold(start, |at, piece| {
        let name = format!("past_next<{}>", piece.len() > abi::SHORT_NEEDLE);
        step(&name, piece, Some(at), DataType::UInt32)
    });
    Some(step("has_suffix_from", suffix, Some(end), DataType::Boolean))
}

/// Matches the ends of a pattern in place. Its inner pieces become an automaton, if they are
/// constant and that is not too large.
fn general(mut args: Vec<Expr>, ignores_case: bool, result: &DataType) -> Expr {
    let pieces = args[1].as_string().map(pieces_as_regexes).unwrap_or_default();
    args.push(match ignores_case {
        true => Expr::table(unicode::FOLDS.clone()),
        false => Expr::number::<UInt64Type>(0),
    });
    if let [first, inner @ .., last] = pieces.as_slice()
        && inner.iter().any(|piece| !piece.is_empty())
    {
        let middle = match first.is_empty() && last.is_empty() {
            true => args[0].clone(),
            false => Function::new("like.cuh", "between_ends").of(args.clone(), DataType::Utf8),
        };
        let inner: Vec<&str> = inner.iter().map(String::as_str).filter(|p| !p.is_empty()).collect();
        let flags = if ignores_case { "si" } else { "s" };
        if let Ok(found) = regex::search(middle, &format!("(?{flags}){}", inner.join(".*")), result)
        {
            return found;
        }
    }
    Function::new("like.cuh", "like").superlinear().of(args, result.clone())
}

fn pieces_as_regexes(pattern: &str) -> Vec<String> {
    let (mut pieces, mut piece, mut characters) = (Vec::new(), String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let literal = match character {
            '%' => {
                pieces.push(std::mem::take(&mut piece));
                continue;
            }
            '_' => {
                piece.push('.');
                continue;
            }
            '\\' => characters.next().unwrap_or('\\'),
            other => other,
        };
        regex_syntax::escape_into(literal.encode_utf8(&mut [0; 4]), &mut piece);
    }
    pieces.push(piece);
    pieces
}
