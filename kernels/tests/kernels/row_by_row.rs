//! Checks a function that fails in some rows against a reference.

use arrow::compute::concat;
use itertools::Itertools;

use super::*;

/// Each failure takes a launch of its own, so only about this many are tried for one expression.
const FAILURES: usize = 12;

pub fn string(value: &str) -> Expr {
    Expr::literal(Arc::new(StringArray::from(vec![value]))).unwrap()
}

/// Calls a function of the first input, and of constant strings.
pub fn call(
    name: &str,
    from: &DataType,
    constants: &[&str],
    result: &DataType,
) -> Result<Expr, Unsupported> {
    let constants = constants.iter().copied().map(string);
    let args = [Expr::input(0, from).unwrap()].into_iter().chain(constants).collect_vec();
    Expr::function(name, &args, result)
}

/// `reference` gives the result for a row that is not null, as an array of one, or `None` if it
/// must fail. Returns how many rows have a result.
pub fn check(
    expr: &Expr,
    column: &ArrayRef,
    label: &str,
    reference: impl Fn(usize) -> Option<ArrayRef>,
) -> usize {
    let (rows, null) = (0..column.len(), new_null_array(expr.data_type(), 1));
    let result = |row| if column.is_null(row) { Some(null.clone()) } else { reference(row) };
    let expected = rows.clone().map(result).collect_vec();
    let masked = expr.clone().only_when(Expr::input(1, &DataType::Boolean).unwrap());
    let compute = |chosen: &dyn Fn(usize) -> bool| {
        let mask = BooleanArray::from_iter(rows.clone().map(chosen));
        evaluate(&masked, &[column.clone(), Arc::new(mask)])
    };
    let input = |row| format!("{label} of {:?}", column.slice(row, 1));
    let actual = compute(&|row| expected[row].is_some()).unwrap_or_else(|_| {
        let fails = |row: usize| expected[row].is_some() && compute(&|other| other == row).is_err();
        panic!("{:?} failed", rows.clone().find(|&row| fails(row)).map(input))
    });
    let values = expected.iter().map(|value| value.as_ref().unwrap_or(&null).as_ref());
    let values = concat(&values.collect_vec()).unwrap();
    for row in rows.clone() {
        assert_eq!(&actual.slice(row, 1), &values.slice(row, 1), "{}", input(row));
    }
    let failing = rows.clone().filter(|&row| expected[row].is_none()).collect_vec();
    for &row in failing.iter().step_by(failing.len() / FAILURES + 1) {
        assert!(compute(&|other| other == row).is_err(), "{} must fail", input(row));
    }
    values.len() - values.null_count()
}
