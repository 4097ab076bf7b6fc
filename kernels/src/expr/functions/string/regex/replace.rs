//! `regexp_replace`.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use itertools::Itertools;
use regex::Regex;
use regex_automata::util::interpolate;
use regex_syntax::hir::{Hir, Look};

use super::super::signature::Kind::Utf8;
use super::super::signature::fit;
use super::super::string;
use super::tagged::Goal;
use super::{HEADER, Pattern, cannot_match, literal, with_flags};
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Function};

pub(crate) fn replace(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8, Utf8], Some(Utf8))?;
    let constants: Vec<_> = args[1..].iter().map(literal).try_collect()?;
    let constants: Option<Vec<_>> = constants.into_iter().collect();
    let Some([pattern, replacement, flags @ ..]) = constants.as_deref() else {
        return Ok(Expr::null(result));
    };
    let is_global = flags.iter().any(|flags| flags.contains('g'));
    let flags = flags.first().filter(|flags| *flags != "g").map(|flags| flags.replace('g', ""));
    let pattern = Pattern::new(&with_flags(pattern, flags.as_deref()))?;
    let replacement = with_dollars(replacement);
    if !is_global && replacement == "${1}" && shortcut_may_differ(&pattern) {
        return refuse("regexp_replace with a last `.*$` that may not match the rest of the line");
    }

    let (text, references) = split(&replacement, &pattern.regex);
    let properties = pattern.syntax.properties();
    let is_at_start = properties.look_set_prefix().contains(Look::Start);
    let is_at_end = properties.look_set_suffix().contains(Look::End);
    if let ("", &[(_, group)]) = (text.as_str(), references.as_slice())
        && is_at_start
        && is_at_end
    {
        let args = vec![args[0].clone(), pattern.capturing(&[group], Goal::First)?];
        return Ok(Function::new(HEADER, "replaced_by_group").of(args, result.clone()));
    }

    let groups = references.iter().map(|&(_, group)| group).chain([0]);
    let groups = groups.sorted().dedup().collect_vec();
    let tag_of = |group| 2 * groups.partition_point(|&other| other < group) as u32;
    let references = references.iter().map(|&(at, group)| (at, tag_of(group)));
    let references = references.chain([(text.len(), u32::MAX)]);
    let references = references.map(|(at, tag)| at as u64 | u64::from(tag) << 32).collect();
    let goal = if is_global && !is_at_start && !is_at_end { Goal::All } else { Goal::First };
    let automaton = pattern.capturing(&groups, goal)?;
    let (value, lacks) = (args[0].clone().retyped(result), cannot_match(&args[0], &pattern.syntax));
    let args = vec![args[0].clone(), automaton, string(&text), Expr::table(references)];
    let replaced =
        Function::new(HEADER, "with_matches_replaced").building_string().of(args, result.clone());
    Ok(lacks.into_iter().fold(replaced, |replaced, lacks| value.clone().when(lacks, replaced)))
}

/// DataFusion takes digits after one or two backslashes as a group's number, besides the `$` forms.
fn with_dollars(replacement: &str) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\?(?<digits>\d+)").expect("it is valid"));
    REFERENCE.replace_all(replacement, "$${${digits}}").into()
}

/// Returns a replacement's own text, and the position in that and the group of each reference. A
/// reference to no group stands for nothing.
fn split(replacement: &str, regex: &Regex) -> (String, Vec<(usize, usize)>) {
    let (mut text, mut references) = (String::new(), Vec::new());
    interpolate::string(
        replacement,
        |group, text| references.push((text.len(), group)),
        |name| regex.capture_names().position(|known| known == Some(name)),
        &mut text,
    );
    references.retain(|&(_, group)| group < regex.captures_len());
    (text, references)
}

/// For a pattern `^….*$` with one group that is the replacement, DataFusion matches only the part
/// before `.*$`, and returns the group. That is another result if, say, the pattern is `^(a)|b.*$`.
fn shortcut_may_differ(pattern: &Pattern) -> bool {
    let head = pattern.regex.as_str().strip_suffix(".*$").filter(|head| head.starts_with('^'));
    let head = head.and_then(|head| regex_syntax::parse(head).ok());
    let Some(head) = head.filter(|_| pattern.regex.captures_len() == 2) else { return false };
    let tails = [".*$", "(?s).*$"].into_iter().flat_map(regex_syntax::parse);
    !head.properties().look_set_prefix().contains(Look::Start)
        || !tails.map(|tail| Hir::concat(vec![head.clone(), tail])).contains(&pattern.syntax)
}
