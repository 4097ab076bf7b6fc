//! The functions that find a regular expression's matches and groups, against the `regex` crate.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Boolean, Int64, Utf8, Utf8View};
use datafusion_cuda_kernels::{Expr, Unsupported};
use fastrand::Rng;
use itertools::Itertools;
use regex::Regex;

use crate::evaluate;

const CHARACTERS: &str = "aabb  c1A\n/\r_\0éÉж本\u{301}\u{212A}٣—😀";

const ATOMS: &str = r"a a b b c 1 é 本 k \x20 \n ab ba . . (?s:.) [ab] [^a] [^/] [a-cé] \w \W \d \s \S
    (?-u:\w) \pL (?:) ^ $ (?m:^) (?m:$) (?mR:^) (?mR:$) \b \b \B \< \> \b{start-half} \b{end-half}
    (?-u:\b) (?-u:\B)";

const REPEATS: [&str; 10] = ["*", "+", "?", "*", "+", "*?", "+?", "??", "{2}", "{1,3}"];

fn random_pattern(rng: &mut Rng, depth: usize) -> String {
    let kind = if depth == 0 { 0 } else { rng.u8(..10) };
    let mut part = || random_pattern(rng, depth - 1);
    match kind {
        0 => rng.choice(ATOMS.split_whitespace().collect_vec()).unwrap().into(),
        1..=3 => part() + &part(),
        4 => format!("(?:{}|{})", part(), part()),
        5..=6 => format!("({})", part()),
        _ => format!("(?:{}){}", part(), rng.choice(REPEATS).unwrap()),
    }
}

fn random_strings(rng: &mut Rng) -> StringViewArray {
    let characters = CHARACTERS.chars().collect_vec();
    let mut string = || {
        // Few kinds of character make long matches likely.
        let (kinds, longest) = (rng.usize(1..=characters.len()), rng.usize(..40));
        let string = (0..rng.usize(..=longest)).map(|_| characters[rng.usize(..kinds)]).collect();
        Some::<String>(string).filter(|_| rng.u8(..20) > 0)
    };
    (0..100).map(|_| string()).collect()
}

fn string(value: &str) -> Expr {
    Expr::literal(Arc::new(StringArray::from(vec![value]))).unwrap()
}

fn number(value: i64) -> Expr {
    Expr::literal(Arc::new(Int64Array::from(vec![value]))).unwrap()
}

/// Calls a function of the first column and `pattern`.
fn call(name: &str, pattern: &str, rest: &[Expr], result: DataType) -> Result<Expr, Unsupported> {
    let args = [&[Expr::input(0, &Utf8View)?, string(pattern)], rest].concat();
    Expr::function(name, &args, &result)
}

fn replace(pattern: &str, replacement: &str, flags: &[&str]) -> Result<Expr, Unsupported> {
    let rest = [&[replacement], flags].concat().into_iter().map(string).collect_vec();
    call("regexp_replace", pattern, &rest, Utf8View)
}

/// Checks `expr` of the strings and of a column of ordinals.
fn check<T: ToString>(
    label: &str,
    expr: &Expr,
    strings: &StringViewArray,
    model: impl Fn(&str, usize) -> T,
) {
    let ordinals = (0..strings.len()).map(|row| row % 7 + 1);
    let column = Int64Array::from_iter_values(ordinals.clone().map(|ordinal| ordinal as i64));
    let actual = evaluate(expr, &[Arc::new(strings.clone()), Arc::new(column)]).unwrap();
    let actual = cast(&actual, &Utf8).unwrap();
    for ((string, ordinal), actual) in
        strings.iter().zip(ordinals).zip_eq(actual.as_string::<i32>())
    {
        let expected = string.map(|string| model(string, ordinal).to_string());
        assert_eq!(actual, expected.as_deref(), "{label} of {string:?} and {ordinal}");
    }
}

/// Calls `test` with random expressions and strings. It may find a few of them too large.
fn for_random_patterns(
    seed: u64,
    test: impl Fn(&Regex, &StringViewArray) -> Result<(), Unsupported>,
) {
    const PATTERNS: usize = 60;
    let (rng, mut refused) = (&mut Rng::with_seed(seed), 0);
    for _ in 0..PATTERNS {
        let flags = rng.choice(["", "", "", "(?i)", "(?U)"]).unwrap();
        let regex = Regex::new(&format!("{flags}{}", random_pattern(rng, 4))).unwrap();
        if let Err(why) = test(&regex, &random_strings(rng)) {
            assert!(matches!(why, Unsupported::Size(_)), "{regex}: {why}");
            refused += 1;
        }
    }
    assert!(refused <= PATTERNS / 20, "{refused} were refused");
}

/// Returns the string from a character that is counted from 1, unless that is past its end.
fn from_character(string: &str, start: usize) -> Option<&str> {
    let mut characters = string.chars();
    (1..start).try_for_each(|_| characters.next().map(drop))?;
    Some(characters.as_str())
}

#[test]
fn matches_are_replaced_with_their_groups() {
    for_random_patterns(1, |regex, strings| {
        let (pattern, groups) = (regex.as_str(), "<$0|$1|$2|$3|$1>");
        check(pattern, &replace(pattern, groups, &[])?, strings, |s, _| {
            regex.replace(s, groups).into_owned()
        });
        check(pattern, &replace(pattern, groups, &["g"])?, strings, |s, _| {
            regex.replace_all(s, groups).into_owned()
        });
        Ok(())
    });
}

#[test]
fn a_replacement_may_leave_a_slice() {
    for_random_patterns(2, |regex, strings| {
        let whole = Regex::new(&format!("(?s)^.*?{regex}.*$")).unwrap();
        for (regex, replacement) in [(regex, ""), (regex, "$1"), (&whole, "$1")] {
            let expr = replace(regex.as_str(), replacement, &[])?;
            check(regex.as_str(), &expr, strings, |s, _| {
                regex.replace(s, replacement).into_owned()
            });
        }
        Ok(())
    });
}

#[test]
fn matches_are_counted_and_located() {
    let ordinal = Expr::input(1, &Int64).unwrap();
    for_random_patterns(3, |regex, strings| {
        let pattern = regex.as_str();
        let count = call("regexp_count", pattern, std::slice::from_ref(&ordinal), Int64)?;
        check(pattern, &count, strings, |s, start| {
            from_character(s, start).map_or(0, |rest| regex.find_iter(rest).count())
        });
        for group in [0, 1] {
            let rest = [number(2), ordinal.clone(), string(""), number(group)];
            check(pattern, &call("regexp_instr", pattern, &rest, Int64)?, strings, |s, nth| {
                let position = from_character(s, 2).and_then(|rest| {
                    let found = match group {
                        0 => regex.find_iter(rest).nth(nth - 1)?,
                        _ => regex.captures(rest)?.get(1)?,
                    };
                    Some(2 + rest[..found.start()].chars().count())
                });
                position.unwrap_or(0)
            });
        }
        Ok(())
    });
}

#[test]
fn word_boundaries_are_found() {
    for_random_patterns(4, |regex, strings| {
        for pattern in [format!(r"\b{regex}(?:a|é)"), format!(r"{regex}(?-u:\B).")] {
            let regex = Regex::new(&pattern).unwrap();
            check(&pattern, &call("~", &pattern, &[], Boolean)?, strings, |s, _| regex.is_match(s));
        }
        Ok(())
    });
}

#[test]
fn logs_and_addresses_are_parsed() {
    let strings = StringViewArray::from_iter_values([
        r#"10.0.0.7 - ann [03/Mar/2024:10:01:02 +0000] "GET /a?b=1&c=é HTTP/1.1" 200 51 "-" "curl""#,
        "https://www.пример.рф/путь/к/странице?id=123e4567-e89b-12d3-a456-426614174000",
        "http://example.com/a line\nand another, from ann.lee@mail.example.org",
        "http://www./",
    ]);
    let patterns = [
        r"^https?://(?:www\.)?([^/]+)/.*$",
        r#"^(\S+) (\S+) (\S+) \[([^\]]+)\] "(\w+) (\S+) ([^"]*)" (\d{3}) (\d+|-) "(.*?)" "(.*?)"$"#,
        r"(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})",
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        r"\b([\w.+-]+)@([\w-]+(?:\.[\w-]+)+)\b",
        r"[?&](\w+)=([^&\s]*)",
    ];
    let groups = (1..12).map(|group| format!("${group},")).join("");
    for pattern in patterns {
        let (regex, expr) = (Regex::new(pattern).unwrap(), replace(pattern, &groups, &["g"]));
        check(pattern, &expr.unwrap(), &strings, |s, _| regex.replace_all(s, &groups).into_owned());
    }
}

#[test]
fn a_replacement_refers_to_groups_in_several_ways() {
    let strings = StringViewArray::from_iter_values(["-Ab-"]);
    let cases = [
        (r"\2\1\0", "-bAAb-"),
        (r"\\1x\\\2", r"-Ax\b-"),
        (r"$1x|${1}x|$last|${last}", "-|Ax|b|b-"),
        (r"\3\12\٣$other", "--"),
        (r"$$1 $ \n $\1 ${1", r"-$1 $ \n ${1} ${1-"),
    ];
    for (replacement, expected) in cases {
        let expr = replace("(a)(?<last>b)", replacement, &["ig"]).unwrap();
        check(replacement, &expr, &strings, |_, _| expected);
    }
}

/// Each search reads to the end for a `b`, unless it knows that an earlier one found none.
#[test]
fn finding_all_matches_takes_linear_time() {
    let strings = StringViewArray::from_iter_values(["a".repeat(200_000)]);
    let count = call("regexp_count", "a.*b|a", &[], Int64).unwrap();
    check("a.*b|a", &count, &strings, |s, _| s.len());
}

#[test]
fn a_start_before_the_first_character_fails_unless_the_string_is_null() {
    let count = call("regexp_count", "a", &[number(0)], Int64).unwrap();
    let run =
        |value: Option<&str>| evaluate(&count, &[Arc::new(StringViewArray::from(vec![value]))]);
    assert!(run(Some("a")).is_err());
    assert!(run(None).unwrap().is_null(0));
}

#[test]
fn what_cannot_equal_datafusion_is_refused() {
    let reason = |built: Result<Expr, Unsupported>| built.err().unwrap().to_string();
    for (pattern, flags) in [("(", "i"), ("a", ""), ("a", "gg"), (r"\w{900}", "g")] {
        assert!(reason(replace(pattern, "", &[flags])).contains("invalid"));
    }
    assert!(
        reason(call("regexp_count", "a", &[number(1), string("g")], Int64)).contains("invalid")
    );
    for pattern in ["[ab]*a[ab]{30}", "a{100}b", &"(a?)".repeat(1000)] {
        let groups = (0..40).map(|group| format!("${group} ")).join("");
        assert!(reason(replace(pattern, &groups, &[])).contains("so many states"));
    }
    for pattern in ["^(a)|b.*$", "^?(a).*$", "^(?R)(a).*$"] {
        assert!(reason(replace(pattern, r"\1", &[])).contains("`.*$`"));
    }
    assert!(reason(call("~", r"aé|(?-u:\B)", &[], Boolean)).contains("inside a character"));
    assert!(replace(r"^https?://(?:www\.)?([^/]+)/.*$", r"\1", &[]).is_ok());
}
