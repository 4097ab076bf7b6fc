//! The edit distance, against the plain dynamic program.

use itertools::Itertools;

use super::*;

fn distance(a: &str, b: &str) -> i32 {
    let mut row = (0..=b.chars().count() as i32).collect_vec();
    for left in a.chars() {
        let mut next = vec![row[0] + 1];
        for (i, right) in b.chars().enumerate() {
            next.push((row[i] + i32::from(left != right)).min(row[i + 1].min(next[i]) + 1));
        }
        row = next;
    }
    row[row.len() - 1]
}

/// Returns two strings that are unrelated, or a few edits apart.
fn pair(rng: &mut Rng, lengths: &[usize]) -> [String; 2] {
    // The last ones differ from `a` in one high bit.
    const ALPHABET: [char; 10] =
        ['a', 'b', '\0', 'A', '!', 'é', '本', 'á', '\u{10061}', '\u{100061}'];
    let alphabet = &ALPHABET[..rng.usize(1..=ALPHABET.len())];
    let word =
        |rng: &mut Rng, length| (0..length).map(|_| *rng.choice(alphabet).unwrap()).collect();
    let lengths = [(); 2].map(|()| *rng.choice(lengths).unwrap());
    let [first, mut second]: [Vec<char>; 2] = lengths.map(|length| word(rng, length));
    if rng.bool() {
        second = first.clone();
        for _ in 0..rng.u8(..6) {
            let (at, added) = (rng.usize(..=second.len()), rng.usize(..3));
            second.splice(at..second.len().min(at + rng.usize(..3)), word(rng, added));
        }
    }
    [first, second].map(String::from_iter)
}

#[test]
fn distances_agree_around_each_block_and_past_the_first_arena() {
    let rng = &mut Rng::with_seed(1);
    let around_blocks = [0, 1, 2, 5, 12, 13, 31, 32, 33, 63, 64, 65, 127, 128, 129, 161];
    let inputs = [0, 1].map(|index| Expr::input(index, &DataType::Utf8View).unwrap());
    let expr = Expr::function("levenshtein", &inputs, &DataType::Int32).unwrap();
    for (rows, lengths) in [(250, &around_blocks[..]), (10, &[300, 513])] {
        let pairs = (0..rows).map(|_| pair(rng, lengths)).collect_vec();
        let [a, b] = [0, 1].map(|side| {
            let strings = pairs.iter().enumerate();
            let strings = strings.map(|(row, pair)| (row % 17 != side).then_some(&pair[side]));
            StringViewArray::from_iter(strings)
        });
        let expected: Int32Array = a.iter().zip(&b).map(|(a, b)| Some(distance(a?, b?))).collect();
        let actual = evaluate(&expr, &[Arc::new(a), Arc::new(b)]).unwrap();
        assert_eq!(actual.as_primitive(), &expected);
    }
}
