//! String functions, against Rust's own and Arrow's.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::kernels::{comparison, regexp};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType::{self, Binary, Boolean, Int32, Int64, LargeUtf8, Utf8, Utf8View};
use datafusion_cuda_kernels::{Error, Expr, Pipeline, Result};
use fastrand::Rng;
use itertools::{Itertools, iproduct};

use crate::{collect_checked, fetch, stream, upload};

const ROWS: usize = 1500;

/// Characters of each length, with awkward cases, and those that patterns and lists give a meaning.
const ALPHABET: &str = "aaaabbAZz09  ,,%_\\'\0\n\u{7f}ßéÉΣΣσİſ\u{301}ΐ本\u{212A}kﬁ😀𐐀";

fn words(seed: u64, alphabet: &str, longest: usize) -> StringViewArray {
    let (rng, alphabet) = (&mut Rng::with_seed(seed), alphabet.chars().collect_vec());
    let mut word = || {
        // Few kinds of character make matches, and runs of ASCII, likely.
        let (kinds, length) = (rng.usize(1..=alphabet.len()), rng.usize(..=longest));
        let word = (0..length).map(|_| alphabet[rng.usize(..kinds)]).collect::<String>();
        (rng.u8(..20) > 0).then_some(word)
    };
    (0..ROWS).map(|_| word()).collect()
}

fn numbers(seed: u64, usual: impl Fn(&mut Rng) -> i64, rare: &[i64]) -> Int64Array {
    let rng = &mut Rng::with_seed(seed);
    let mut number = || match rng.u8(..20) {
        0 => None,
        1 => rng.choice(rare).copied(),
        _ => Some(usual(rng)),
    };
    (0..ROWS).map(|_| number()).collect()
}

fn call<const N: usize>(name: &str, args: [&Expr; N], result: DataType) -> Expr {
    Expr::function(name, &args.map(Expr::clone), &result).unwrap()
}

fn string(value: &str) -> Expr {
    Expr::literal(Arc::new(StringArray::from(vec![value]))).unwrap()
}

fn number(value: i64) -> Expr {
    Expr::literal(Arc::new(Int64Array::from(vec![value]))).unwrap()
}

fn inputs<const N: usize>(columns: [&dyn Array; N]) -> [Expr; N] {
    std::array::from_fn(|index| Expr::input(index, columns[index].data_type()).unwrap())
}

/// In one kernel.
fn evaluate_all(exprs: &[Expr], columns: &[&dyn Array]) -> Result<Vec<ArrayRef>> {
    let stream = stream();
    let columns = columns.iter().map(|column| ("", make_array(column.to_data()), true));
    let pipeline = upload(&stream, &RecordBatch::try_from_iter_with_nullable(columns)?);
    let values = Pipeline::from(&collect_checked(&stream, pipeline.project(exprs))?);
    let types = exprs.iter().map(|expr| expr.data_type().clone()).collect_vec();
    Ok(fetch(&stream, [values], &types).columns().to_vec())
}

type Printed = Vec<Option<String>>;

fn printed(array: &dyn Array) -> Printed {
    let strings = cast(array, &Utf8).unwrap();
    strings.as_string::<i32>().iter().map(|value| value.map(String::from)).collect()
}

fn check(columns: &[&dyn Array], cases: impl IntoIterator<Item = (Expr, Printed)>) {
    let (exprs, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let actual = evaluate_all(&exprs, columns).unwrap();
    for (case, (actual, expected)) in actual.iter().zip_eq(expected).enumerate() {
        for (row, (actual, expected)) in printed(actual).into_iter().zip_eq(expected).enumerate() {
            let given = || columns.iter().map(|column| column.slice(row, 1)).collect_vec();
            assert_eq!(actual, expected, "case {case} for {:?}", given());
        }
    }
}

/// `model` of each row of the columns with these names, or null if any of them is null.
macro_rules! each {
    (|$($column:ident),+| $model:expr) => {
        itertools::multizip(($($column.iter(),)+))
            .map(|($($column,)+)| {
                $(let $column = $column?;)+
                Some($model.to_string())
            })
            .collect::<Printed>()
    };
}

fn length(string: &str) -> i128 {
    string.chars().count() as i128
}

/// The characters whose places, counted from 0, are from `first` and before `end`.
fn span(string: &str, first: i128, end: i128) -> String {
    (0..).zip(string.chars()).filter(|(at, _)| (first..end).contains(at)).map(|(_, c)| c).collect()
}

#[test]
fn strings_are_measured_and_searched() {
    let (s, part) = (words(1, ALPHABET, 40), words(2, ALPHABET, 3));
    let long = words(3, "aaaaaaaaaaaaé", 18);
    let [a, b, c] = &inputs([&s, &part, &long]);
    let position = |s: &str, part: &str| s.find(part).map_or(0, |at| length(&s[..at]) + 1);
    let place = |s: &str, part| s.split(',').position(|field| field == part).map_or(0, |at| at + 1);
    let cases = [
        (call("character_length", [a], Int32), each!(|s| length(s))),
        (call("octet_length", [a], Int32), each!(|s| s.len())),
        (call("bit_length", [a], Int64), each!(|s| s.len() * 8)),
        (call("ascii", [b], Int32), each!(|part| part.chars().next().map_or(0, u32::from))),
        (call("strpos", [a, b], Int32), each!(|s, part| position(s, part))),
        (call("strpos", [a, c], Int64), each!(|s, long| position(s, long))),
        (call("contains", [a, b], Boolean), each!(|s, part| s.contains(part))),
        (call("starts_with", [a, c], Boolean), each!(|s, long| s.starts_with(long))),
        (call("ends_with", [a, c], Boolean), each!(|s, long| s.ends_with(long))),
        (call("find_in_set", [b, a], Int32), each!(|s, part| place(s, part))),
    ];
    check(&[&s, &part, &long], cases);
}

#[test]
fn parts_are_cut_out() {
    let (s, part) = (words(4, ALPHABET, 40), words(5, ALPHABET, 3));
    let n = numbers(6, |rng| rng.i64(1..20) * (rng.i64(0..2) * 2 - 1), &[-i64::MAX, i64::MAX]);
    let count = numbers(7, |rng| rng.i64(0..30), &[i64::MAX]);
    let k = numbers(8, |rng| rng.i64(-4..5), &[i64::MIN, i64::MAX]);
    let [a, b, c, d, e] = &inputs([&s, &part, &n, &count, &k]);
    let left = |s: &str, k: i128| span(s, 0, if k < 0 { length(s) + k } else { k });
    let right = |s: &str, k: i128| span(s, if k < 0 { -k } else { length(s) - k }, length(s));
    let field = |s: &str, part: &str, n: i64| match n.unsigned_abs() as usize - 1 {
        skipped if part.is_empty() => if skipped == 0 { s } else { "" }.to_owned(),
        skipped if n > 0 => s.split(part).nth(skipped).unwrap_or("").to_owned(),
        skipped => s.rsplit(part).nth(skipped).unwrap_or("").to_owned(),
    };
    let fields = |s: &str, part: &str, k: i64| match k.unsigned_abs() as usize {
        _ if part.is_empty() => String::new(),
        count if k > 0 => s.split(part).take(count).join(part),
        count => s.rsplit(part).take(count).collect_vec().iter().rev().join(part),
    };
    let cases = [
        (call("substr", [a, c], Utf8View), each!(|s, n| span(s, n as i128 - 1, i128::MAX))),
        (
            call("substr", [a, c, d], Utf8),
            each!(|s, n, count| span(s, n as i128 - 1, n as i128 - 1 + count as i128)),
        ),
        (call("left", [a, e], Utf8View), each!(|s, k| left(s, k.into()))),
        (call("right", [a, e], LargeUtf8), each!(|s, k| right(s, k.into()))),
        (call("btrim", [a], Utf8View), each!(|s| s.trim_matches(' '))),
        (call("btrim", [a, b], Utf8), each!(|s, part| s.trim_matches(|c| part.contains(c)))),
        (call("ltrim", [b, a], Utf8), each!(|s, part| part.trim_start_matches(|c| s.contains(c)))),
        (call("rtrim", [b, a], Utf8), each!(|s, part| part.trim_end_matches(|c| s.contains(c)))),
        (call("split_part", [a, b, c], Utf8), each!(|s, part, n| field(s, part, n))),
        (call("substr_index", [a, b, e], Utf8), each!(|s, part, k| fields(s, part, k))),
    ];
    check(&[&s, &part, &n, &count, &k], cases);
}

#[test]
fn strings_are_concatenated() {
    let (s, t, part) = (words(9, ALPHABET, 40), words(10, ALPHABET, 12), words(11, ALPHABET, 3));
    let [a, b, c] = &inputs([&s, &t, &part]);
    let null = &Expr::literal(Arc::new(NullArray::new(1))).unwrap();
    let present =
        |row| [&s, &t].into_iter().filter(move |x| x.is_valid(row)).map(move |x| x.value(row));
    let separated = part.iter().enumerate().map(|(row, part)| Some(present(row).join(part?)));
    let [b_bytes, c_bytes] = &[b, c].map(|x| x.clone().cast(&Binary).unwrap());
    let both = &call("concat", [a, null, b], Utf8View);
    let cases = [
        (
            call("||", [&call("||", [b, c], Utf8), a], Utf8),
            each!(|s, t, part| [t, part, s].concat()),
        ),
        (call("||", [b_bytes, c_bytes], Binary), each!(|t, part| [t, part].concat())),
        (call("||", [a, null], Utf8), vec![None; ROWS]),
        (both.clone(), (0..ROWS).map(|row| Some(present(row).collect())).collect()),
        (call("concat_ws", [c, null, a, b], LargeUtf8), separated.collect()),
        (
            call("character_length", [&call("concat", [both, both], Utf8)], Int32),
            (0..ROWS)
                .map(|row| Some((2 * present(row).map(length).sum::<i128>()).to_string()))
                .collect(),
        ),
    ];
    check(&[&s, &t, &part], cases);
}

#[test]
fn strings_are_rewritten() {
    let (s, part, t) = (words(12, ALPHABET, 40), words(13, ALPHABET, 3), words(14, ALPHABET, 14));
    let n = numbers(15, |rng| rng.i64(-3..50), &[i64::MIN]);
    let start = numbers(16, |rng| rng.i64(1..20), &[i64::MAX]);
    let [a, b, c, d, e] = &inputs([&s, &part, &t, &n, &start]);
    let replaced =
        |s: &str, part: &str, t| if part.is_empty() { s.into() } else { s.replace(part, t) };
    let translated = |s: &str, from: &str, to: &str| {
        let swap = |c| from.chars().position(|x| x == c).map_or(Some(c), |at| to.chars().nth(at));
        s.chars().filter_map(swap).collect::<String>()
    };
    let overlaid = |s: &str, t: &str, start: i64, count: i128| {
        span(s, 0, start as i128 - 1) + t + &span(s, start as i128 - 1 + count, i128::MAX)
    };
    let filling = |s: &str, n: i64, fill: &str| {
        fill.chars().cycle().take((n as i128 - length(s)).max(0) as usize).collect::<String>()
    };
    let cases = [
        (call("replace", [a, b, c], Utf8), each!(|s, part, t| replaced(s, part, t))),
        (call("translate", [a, c, b], Utf8), each!(|s, part, t| translated(s, t, part))),
        (call("reverse", [a], Utf8View), each!(|s| s.chars().rev().collect::<String>())),
        (call("overlay", [a, c, e], Utf8), each!(|s, t, start| overlaid(s, t, start, length(t)))),
        (
            call("overlay", [a, c, e, d], Utf8),
            each!(|s, t, start, n| overlaid(s, t, start, n.into())),
        ),
        (
            call("lpad", [c, d, b], Utf8),
            each!(|t, n, part| filling(t, n, part) + &span(t, 0, n.into())),
        ),
        (call("rpad", [c, d], Utf8), each!(|t, n| span(t, 0, n.into()) + &filling(t, n, " "))),
        (call("repeat", [b, d], Utf8), each!(|part, n| part.repeat(n.max(0) as usize))),
        (call("to_hex", [d], Utf8), each!(|n| format!("{n:x}"))),
    ];
    check(&[&s, &part, &t, &n, &start], cases);
}

/// The host device's blocks come to take the arena in chunks, which the longest of these do not fit.
#[test]
fn many_built_strings_of_mixed_lengths_do_not_overlap() {
    let s: StringViewArray = (0..40_000).map(|row| Some(format!("{row},"))).collect();
    let times = |row: i64| Some(if row % 997 == 0 { row / 10 } else { row % 11 });
    let n: Int64Array = (0..40_000).map(times).collect();
    let [a, b] = &inputs([&s, &n]);
    check(&[&s, &n], [(call("repeat", [a, b], Utf8View), each!(|s, n| s.repeat(n as usize)))]);
}

fn changes_case(c: &char) -> bool {
    !c.to_uppercase().eq([*c]) || !c.to_lowercase().eq([*c])
}

#[test]
fn case_follows_unicode() {
    let rng = &mut Rng::with_seed(17);
    let cased = ('\0'..=char::MAX).filter(changes_case).chunks(8);
    let cased = cased.into_iter().map(|mut some| some.join("") + " ").collect_vec();
    let others =
        (0..ROWS).map(|_| rng.char(..'\u{2000}')).chain(['\u{E0001}', '\u{20000}', char::MAX]);
    let around = others.map(|c| format!("{c}Σ a{c}Σ aΣ{c} aΣ{c}a {c}a"));
    let ascii = ('\0'..='\u{7f}').collect::<String>();
    let chosen = StringViewArray::from_iter_values(around.chain(cased).chain([ascii]));
    let s = concat(&[&words(18, ALPHABET, 30), &chosen]).unwrap();
    let s = s.as_string_view();
    let [a] = &inputs([s]);
    let capitalized = |s: &str| {
        let pairs = [' '].into_iter().chain(s.chars()).tuple_windows();
        let changed = pairs.map(|(before, c): (char, char)| match before.is_alphanumeric() {
            true => c.to_lowercase().to_string(),
            false => c.to_uppercase().to_string(),
        });
        changed.collect::<String>()
    };
    let cases = [
        (call("upper", [a], Utf8View), each!(|s| s.to_uppercase())),
        (call("lower", [a], Utf8View), each!(|s| s.to_lowercase())),
        (call("initcap", [a], Utf8View), each!(|s| capitalized(s))),
    ];
    check(&[s], cases);
}

#[test]
fn like_agrees_with_arrow() {
    let (s, patterns) = (words(19, "aAbé\n%\\ÉkK\u{212A}\0", 20), words(20, "%a_Ab\\ék\0", 6));
    let mut pairs = s
        .iter()
        .zip(&patterns)
        .map(|(s, p)| (s.map(String::from), p.map(String::from)))
        .collect_vec();
    // Arrow compiles a pattern for each row, so each has many characters.
    for some in &('\0'..=char::MAX).filter(changes_case).chunks(4) {
        let s = some.collect::<String>();
        pairs.extend(
            [s.to_uppercase(), s.to_lowercase()].map(|pattern| (Some(s.clone()), Some(pattern))),
        );
    }
    let awkward = iproduct!("iIıİßẞςσΣſsǅǆΐΐ".chars(), "iİẞσSǄΐ".chars());
    pairs.extend(awkward.map(|(s, pattern)| (Some(s.into()), Some(pattern.into()))));
    let (s, patterns): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let (s, patterns) = (StringArray::from(s), StringArray::from(patterns));
    let [a, b] = &inputs([&s, &patterns]);
    let literal = "%aA%b_%";
    let cases = [
        (call("~~", [a, b], Boolean), comparison::like(&s, &patterns)),
        (call("~~*", [a, b], Boolean), comparison::ilike(&s, &patterns)),
        (
            call("~~", [a, &string(literal)], Boolean),
            comparison::like(&s, &StringArray::new_scalar(literal)),
        ),
    ];
    check(&[&s, &patterns], cases.map(|(expr, expected)| (expr, printed(&expected.unwrap()))));
}

#[test]
fn constant_patterns_agree_with_arrow() {
    let (s, patterns) = (words(30, "aAbé\n%\\Ék\u{212A}", 30), words(31, "%a_Ab\\ék", 9));
    let [a] = &inputs([&s]);
    let too_many_states = format!("%a{}b%", "_".repeat(24));
    let patterns = patterns.iter().flatten().take(60).chain(["%a%a%a%a%a%b_", &too_many_states]);
    for pattern in patterns {
        let scalar = StringViewArray::new_scalar(pattern);
        let cases =
            [("~~", comparison::like(&s, &scalar)), ("~~*", comparison::ilike(&s, &scalar))];
        let case = |(name, expected): (_, Result<_, _>)| {
            (call(name, [a, &string(pattern)], Boolean), printed(&expected.unwrap()))
        };
        check(&[&s], cases.map(case));
    }
}

/// Such needles nearly match nearly everywhere, which is when the two-way search takes over.
#[test]
fn long_needles_are_found_in_repetitive_text() {
    let rng = &mut Rng::with_seed(32);
    let mut pair = || {
        let unit: String = (0..rng.usize(1..4)).map(|_| rng.choice(['a', 'b']).unwrap()).collect();
        let mut text = |most: usize, flaws: u8| -> String {
            let own = unit.chars().cycle().take(rng.usize(17..most));
            own.map(|c| if rng.u8(..flaws) == 0 { 'b' } else { c }).collect()
        };
        (text(600, 60), text(70, 40))
    };
    let (s, part): (Vec<_>, Vec<_>) = (0..ROWS).map(|_| pair()).unzip();
    let [s, part] = [s, part].map(StringViewArray::from_iter_values);
    let [a, b] = &inputs([&s, &part]);
    let last_field = |s: &str, part: &str| s.rsplit(part).next().unwrap().to_owned();
    let cases = [
        (call("strpos", [a, b], Int32), each!(|s, part| s.find(part).map_or(0, |at| at + 1))),
        (call("substr_index", [a, b, &number(-1)], Utf8), each!(|s, part| last_field(s, part))),
    ];
    check(&[&s, &part], cases);
}

#[test]
fn regular_expressions_agree_with_arrow() {
    let s = words(21, ALPHABET, 16);
    let [a] = &inputs([&s]);
    let patterns = [
        "",
        "^$",
        "ab+a",
        "^a*b?$",
        r"\w{2}\W",
        r"\p{Lu}.$",
        "(?m)^a|b$",
        "[^a&&a]",
        "k|é|ς",
        "aab|bba|z0",
        "aaaaaaaaab?a",
        "(ab|a0)$",
        "a.{40}$",
        r"a.{3}[\x00😀]",
    ];
    for flags in [None, Some("i"), Some("sx")] {
        let cases = patterns.map(|pattern| {
            let expr = match flags {
                None => call("~", [a, &string(pattern)], Boolean),
                Some("i") => call("~*", [a, &string(pattern)], Boolean),
                Some(flags) => call("regexp_like", [a, &string(pattern), &string(flags)], Boolean),
            };
            (expr, printed(&regexp::regexp_is_match_scalar(&s, pattern, flags).unwrap()))
        });
        check(&[&s], cases);
    }
}

#[test]
fn only_valid_utf8_becomes_a_string() {
    let edges = [
        0, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF,
        0xF0, 0xF4, 0xF5, 0xFF,
    ];
    let tails: [&[u8]; 5] = [b"", b"\x80", b"\xBF\xBF", b"\x80\x80\x80", b"\x80z"];
    let all = iproduct!(["", "eleven byte"], edges, edges, tails);
    let bytes = BinaryArray::from_iter_values(
        all.map(|(start, a, b, tail)| [start.as_bytes(), &[a, b], tail].concat()),
    );
    let [a] = inputs([&bytes]);
    check(&[&bytes], [(a.clone().try_cast(&Utf8View).unwrap(), printed(&bytes))]);
    assert!(evaluate_all(&[a.cast(&Utf8).unwrap()], &[&bytes]).is_err());
}

#[test]
fn code_points_become_characters() {
    let n = Int64Array::from(vec![
        0, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF,
    ]);
    let [a] = &inputs([&n]);
    check(&[&n], [(call("chr", [a], Utf8), each!(|n| char::from_u32(n as u32).unwrap()))]);
}

#[test]
fn a_bad_number_fails_unless_it_is_for_a_null() {
    let s = StringArray::from(vec![Some("ab"), None]);
    let [a, b] = &inputs([&s, &Int64Array::new_null(0)]);
    let cases = [
        (call("substr", [a, b], Utf8), i64::MIN),
        (call("substr", [a, &number(1), b], Utf8), -1),
        (call("split_part", [a, a, b], Utf8), 0),
        (call("overlay", [a, a, b], Utf8), 0),
        (call("lpad", [a, b], Utf8), 1 << 31),
        (call("repeat", [a, b], Utf8), 1 << 30),
    ];
    for (expr, bad) in cases {
        let run = |n: [i64; 2]| {
            evaluate_all(std::slice::from_ref(&expr), &[&s, &Int64Array::from_iter_values(n)])
        };
        assert!(run([1, bad]).is_ok(), "{bad}");
        assert!(matches!(run([bad, 1]), Err(Error::Evaluation(_))), "{bad}");
    }
    for bad in [-1, 0xD800, 0xDFFF, 0x110000] {
        assert!(evaluate_all(&[call("chr", [&number(bad)], Utf8)], &[&s]).is_err(), "{bad}");
    }
}

#[test]
fn a_string_past_the_limit_is_an_error() {
    let s = StringArray::from(vec!["ab"]);
    let [a] = &inputs([&s]);
    let huge = call("repeat", [a, &number(1 << 40)], LargeUtf8);
    assert!(matches!(evaluate_all(&[huge], &[&s]), Err(Error::StringsTooLarge(_))));
}

#[test]
fn what_cannot_be_matched_is_refused() {
    let (s, bytes) = (Expr::input(0, &Utf8).unwrap(), Expr::input(0, &Binary).unwrap());
    let refusal =
        |name, second| Expr::function(name, &[s.clone(), second], &Utf8).err().unwrap().to_string();
    assert!(refusal("~", s.clone()).contains("not a literal"));
    assert!(refusal("~", string("(")).contains("invalid"));
    assert!(refusal("~", string("a.{40}b")).contains("states"));
    assert!(refusal("~", string(r"(\w{100}){1000}")).contains("states"));
    assert!(refusal("lpad", number(1 << 31)).contains("padding"));
    assert!(refusal("||", bytes).contains("Binary"));
    assert!(refusal("upper", s.clone()).contains("(Utf8, Utf8)"));
    assert!(refusal("replace", s.clone()).contains("(Utf8, Utf8)"));
    assert!(Expr::function("concat", &vec![s; 65], &Utf8).is_err());
}
