//! Functions of a constant regular expression, which becomes an automaton in a table.

mod alphabet;
mod dfa;
mod prefilter;
mod replace;
mod table;
mod tagged;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use regex::Regex;
use regex_syntax::hir::{Hir, Look};

use super::signature::Kind::{Integer, Utf8};
use super::signature::fit;
use super::{constant_integer, string};
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};
use alphabet::Alphabet;
use prefilter::inner_literal;
pub(super) use replace::replace;
use tagged::Goal;

const HEADER: &str = "regex_functions.cuh";

pub(super) fn like(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8], Some(Utf8))?;
    let flags = args.get(2).map(literal).transpose()?.flatten();
    operator(&args[..2], flags.as_deref(), result)
}

pub(super) fn operator(args: &[Expr], flags: Option<&str>, result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8], None)?;
    let Some(pattern) = literal(&args[1])?.filter(|_| !result.is_null()) else {
        return Ok(Expr::null(result));
    };
    search(args[0].clone(), &with_flags(&pattern, flags), result)
}

/// Returns whether `pattern` matches anywhere in `value`.
pub(super) fn search(value: Expr, pattern: &str, result: &DataType) -> Built {
    let syntax = regex_syntax::parse(pattern).map_err(invalid)?;
    let value = if_it_may_match(&value, &syntax);
    // A DFA that steps one byte at a time cannot tell whether a Unicode character is a letter.
    let looks = syntax.properties().look_set();
    if !looks.contains_word() {
        return dfa::search(value, &syntax, result);
    }
    // These hold between the bytes of a character. An empty match there can make the `regex` crate
    // miss a longer one that starts before it.
    let inner = [Look::WordAsciiNegate, Look::WordStartHalfAscii, Look::WordEndHalfAscii];
    if syntax.properties().minimum_len() <= Some(0)
        && inner.iter().any(|&look| looks.contains(look))
    {
        return refuse("a regular expression that may match inside a character");
    }
    let automaton = Pattern::new(pattern)?.automaton(&[], Goal::Any)?;
    Ok(Function::new(HEADER, "has_match").of(vec![value, automaton], result.clone()))
}

/// `regexp_count(string, pattern, start, flags)`.
pub(super) fn count(args: &[Expr], result: &DataType) -> Built {
    let kinds = [Utf8, Utf8, Integer, Utf8];
    let args = fit(args, &kinds[..args.len().clamp(2, kinds.len())], None)?;
    let Some(pattern) = Pattern::unless_null(&args[1], args.get(3))? else {
        return Ok(Expr::null(result));
    };
    let (value, automaton) =
        (if_it_may_match(&args[0], &pattern.syntax), pattern.automaton(&[], Goal::All)?);
    Ok(with_ordinals("count_matches", &value, automaton, &[or_one(args.get(2))], result))
}

/// `regexp_instr(string, pattern, start, nth, flags, group)`.
pub(super) fn position(args: &[Expr], result: &DataType) -> Built {
    let kinds = [Utf8, Utf8, Integer, Integer, Utf8, Integer];
    let args = fit(args, &kinds[..args.len().clamp(2, kinds.len())], None)?;
    let Some(group) = args.get(5).map_or(Some(0), constant_integer) else {
        return refuse("regexp_instr of a group that is null or not a literal");
    };
    let Some(pattern) = Pattern::unless_null(&args[1], args.get(4))? else {
        return Ok(Expr::null(result));
    };
    let (group, start, mut nth) = (group.max(0) as usize, or_one(args.get(2)), or_one(args.get(3)));
    let is_first = constant_integer(&nth) == Some(1);
    // DataFusion looks for a group in the first match, though it checks the number of the match.
    if group > 0 && !is_first {
        nth = Expr::call("least<i64>", vec![nth, or_one(None)], DataType::Int64);
    }
    let goal = if group > 0 || is_first { Goal::First } else { Goal::All };
    let automaton = pattern.automaton(&[2 * group], goal)?;
    Ok(with_ordinals(
        "match_position",
        &if_it_may_match(&args[0], &pattern.syntax),
        automaton,
        &[start, nth],
        result,
    ))
}

/// Calls a function that fails unless its `ordinals` are positive. A call that cannot fail can be
/// computed once for each entry of a dictionary.
fn with_ordinals(
    name: &str,
    value: &Expr,
    automaton: Expr,
    ordinals: &[Expr],
    result: &DataType,
) -> Expr {
    let mut function = Function::new(HEADER, name);
    if !ordinals.iter().all(|ordinal| constant_integer(ordinal) > Some(0)) {
        function = function.failing(Failure::Error);
    }
    function.of([&[value.clone(), automaton], ordinals].concat(), result.clone())
}

/// Returns the parts of `regexp_match(string, pattern, flags)`: whether its list is not null, and
/// each element that the list may have, which is null where the list leaves it out. The elements
/// are the groups, or the whole match if there are none. They share one search.
pub(crate) fn captured(args: &[Expr]) -> Result<(Expr, Vec<Expr>), Unsupported> {
    let args = fit(args, &[Utf8, Utf8], Some(Utf8))?;
    let (value, flags) = (&args[0], args.get(2).map(literal).transpose()?.flatten());
    let Some(pattern) = literal(&args[1])? else {
        return Err(Unsupported::Expression("regexp_match of a null pattern".into()));
    };
    let pattern = Pattern::new(&with_flags(&pattern, flags.as_deref()))?;
    let groups = match pattern.regex.captures_len() {
        1 => vec![0],
        count => (1..count).collect(),
    };
    let mut args =
        vec![if_it_may_match(value, &pattern.syntax), pattern.capturing(&groups, Goal::First)?];
    let nullable = |name| Function::new(HEADER, name).failing(Failure::Null);
    let (found, spans) = if groups.len() == 1 {
        let span = nullable("only_span").of(args, DataType::UInt64);
        (span.clone(), vec![span])
    } else {
        args.push(Expr::index(groups.len()));
        let all = nullable("all_spans").building_string().of(args, DataType::BinaryView);
        let span = |index| {
            let args = vec![all.clone(), Expr::index(index)];
            Function::new(HEADER, "nth_span").of(args, DataType::UInt64)
        };
        (all.clone(), (0..groups.len()).map(span).collect())
    };
    let text =
        |span| nullable("spanned_text").of(vec![value.clone(), span], value.data_type().clone());
    Ok((!found.is_null(), spans.into_iter().map(text).collect()))
}

/// A regular expression that DataFusion accepts.
struct Pattern {
    regex: Regex,
    syntax: Hir,
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self, Unsupported> {
        let syntax = regex_syntax::parse(pattern).map_err(invalid)?;
        Ok(Self { regex: Regex::new(pattern).map_err(invalid)?, syntax })
    }

    /// Reads the arguments of `regexp_count` or `regexp_instr`, whose flags may be empty.
    fn unless_null(pattern: &Expr, flags: Option<&Expr>) -> Result<Option<Self>, Unsupported> {
        let flags = flags.map_or(Ok(Some(String::new())), literal)?;
        let Some((pattern, flags)) = literal(pattern)?.zip(flags) else { return Ok(None) };
        if flags.contains('g') {
            return Err(invalid(()));
        }
        Self::new(&with_flags(&pattern, (!flags.is_empty()).then_some(&flags))).map(Some)
    }

    /// Returns the table of a tagged DFA whose tags are these slots.
    fn automaton(&self, slots: &[usize], goal: Goal) -> Built {
        let words = Alphabet::of(&self.syntax).and_then(|alphabet| {
            let rows = tagged::determinise(&self.syntax, &alphabet, slots, goal)?;
            table::words(&self.syntax, &alphabet, &rows)
        });
        Ok(Expr::table(words.ok_or_else(too_large)?.into()))
    }

    /// Returns the table of a tagged DFA whose tags are the start and the end of each of `groups`.
    fn capturing(&self, groups: &[usize], goal: Goal) -> Built {
        let slots = groups.iter().flat_map(|group| [2 * group, 2 * group + 1]).collect_vec();
        self.automaton(&slots, goal)
    }
}

/// Returns whether `value` lacks a literal that every match has. A search for that is far quicker than an automaton.
fn cannot_match(value: &Expr, syntax: &Hir) -> Option<Expr> {
    let args = vec![value.clone(), string(inner_literal(syntax)?)];
    Some(!Function::new("needle.cuh", "contains_string").of(args, DataType::Boolean))
}

/// Returns `value`, or an empty string where it has no match either.
fn if_it_may_match(value: &Expr, syntax: &Hir) -> Expr {
    let empty = string("").retyped(value.data_type());
    cannot_match(value, syntax).map_or(value.clone(), |lacks| empty.when(lacks, value.clone()))
}

fn with_flags(pattern: &str, flags: Option<&str>) -> String {
    flags.map(|flags| format!("(?{flags})")).unwrap_or_default() + pattern
}

fn or_one(number: Option<&Expr>) -> Expr {
    number.cloned().unwrap_or_else(|| Expr::number::<Int64Type>(1))
}

fn literal(arg: &Expr) -> Result<Option<String>, Unsupported> {
    let value = arg.as_constant().and_then(|value| cast(value, &DataType::Utf8View).ok());
    let value = value.ok_or_else(|| {
        let what = "a regular expression, flags or a replacement that is not a literal";
        Unsupported::Expression(what.into())
    })?;
    Ok(value.is_valid(0).then(|| value.as_string_view().value(0).to_owned()))
}

/// Refusing leaves the expression to DataFusion, which reports the mistake in its own words.
fn invalid<Why>(_: Why) -> Unsupported {
    Unsupported::Expression("an invalid regular expression".into())
}

fn too_large() -> Unsupported {
    Unsupported::Size("a regular expression with so many states".into())
}

/// Packs cells into the words of a table, with zeros after the last.
fn cells_as_words<Cell: bytemuck::Pod>(cells: &[Cell]) -> Vec<u64> {
    let mut words = vec![0; size_of_val(cells).div_ceil(8)];
    bytemuck::cast_slice_mut(&mut words)[..cells.len()].copy_from_slice(cells);
    words
}
