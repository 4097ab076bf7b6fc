//! Maths and bit operations, against plain Rust.

use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use arrow::datatypes::*;
use itertools::{Itertools, iproduct};

use super::*;

type Build = dyn Fn(&[Expr]) -> Expr;

/// An expression, and what it must give.
pub(super) struct Check {
    pub name: String,
    pub build: Box<Build>,
    pub args: Vec<ArrayRef>,
    pub expected: ArrayRef,
    /// Whether a null that is expected of arguments that are not null stands for an error.
    pub fails: bool,
    /// How many floats away a GPU's result may be.
    pub ulps: u64,
}

fn call(name: &'static str, args: &[&ArrayRef], expected: ArrayRef) -> Check {
    let (result, args) = (expected.data_type().clone(), args.iter().copied().cloned().collect());
    let build = Box::new(move |args: &[Expr]| Expr::function(name, args, &result).unwrap());
    Check { name: name.into(), build, args, expected, fails: true, ulps: 0 }
}

impl Check {
    fn fails_in(&self, row: usize) -> bool {
        self.fails && self.expected.is_null(row) && self.args.iter().all(|arg| arg.is_valid(row))
    }

    fn compare(&self, actual: &ArrayRef) {
        let on_host =
            std::env::var("DATAFUSION_CUDA_TEST_DEVICE").ok().is_none_or(|name| name == "host");
        let bits = |array: &ArrayRef, row| match array.data_type() {
            Float32 => Some(array.as_primitive::<Float32Type>().value(row))
                .map(|x| if x.is_nan() { u64::MAX } else { x.to_bits().into() }),
            Float64 => Some(array.as_primitive::<Float64Type>().value(row))
                .map(|x| if x.is_nan() { u64::MAX } else { x.to_bits() }),
            _ => None,
        };
        for row in 0..actual.len() {
            let [left, right] = [actual, &self.expected].map(|array| array.slice(row, 1));
            let distance = bits(&left, 0).zip(bits(&right, 0)).map(|(a, b)| a.abs_diff(b));
            let near = distance.is_some_and(|ulps| ulps <= if on_host { 0 } else { self.ulps });
            assert!(
                *left == *right || (near && left.is_valid(0) && right.is_valid(0)),
                "{} of {:?} gave {left:?}, not {right:?}",
                self.name,
                self.args.iter().map(|arg| arg.slice(row, 1)).collect_vec(),
            );
        }
    }
}

/// Runs the checks in one kernel: first without the rows that fail, then with some, one at a time.
pub(super) fn verify(checks: &[Check]) {
    let stream = stream();
    let run = |failing: Option<(usize, usize)>| {
        let (mut columns, mut exprs) = (Vec::new(), Vec::new());
        let mut input = |column: ArrayRef| {
            let input = Expr::input(columns.len(), column.data_type()).unwrap();
            columns.push(("", column, true));
            input
        };
        for (index, check) in checks.iter().enumerate() {
            let wanted = (0..check.expected.len())
                .map(|row| failing.map_or(!check.fails_in(row), |only| only == (index, row)));
            let wanted = input(Arc::new(BooleanArray::from(wanted.collect_vec())));
            let args = check.args.iter().cloned().map(&mut input).collect_vec();
            exprs.push((check.build)(&args).only_when(wanted));
        }
        let pipeline = upload(&stream, &RecordBatch::try_from_iter_with_nullable(columns).unwrap());
        collect_checked(&stream, pipeline.project(&exprs))
    };
    let types = checks.iter().map(|check| check.expected.data_type().clone()).collect_vec();
    let results = fetch(&stream, [Pipeline::from(&run(None).unwrap())], &types);
    for (index, check) in checks.iter().enumerate() {
        check.compare(results.column(index));
        let failing = (0..check.expected.len()).filter(|row| check.fails_in(*row)).collect_vec();
        for &row in failing.iter().step_by(failing.len() / 4 + 1) {
            assert!(run(Some((index, row))).is_err(), "{} passed in row {row}", check.name);
        }
    }
}

const ROWS: usize = 2500;

fn map<T: ArrowPrimitiveType, U: ArrowPrimitiveType>(
    x: &ArrayRef,
    y: &ArrayRef,
    f: impl Fn(T::Native, U::Native) -> Option<T::Native>,
) -> ArrayRef {
    let pairs = x.as_primitive::<T>().iter().zip(y.as_primitive::<U>());
    Arc::new(pairs.map(|(x, y)| f(x?, y?)).collect::<PrimitiveArray<T>>())
}

/// Two columns: each pair of special values, then values of every size.
fn floats(data_type: &DataType) -> [ArrayRef; 2] {
    let rng = &mut Rng::with_seed(1);
    let special =
        [0.0, 0.5, 1.0, 2.5, 10.0, 1e-40, 3e38, 5e-324, f64::MAX, f64::INFINITY, f64::NAN];
    let special = special.into_iter().flat_map(|x| [Some(x), Some(-x)]).chain([None]).collect_vec();
    let mut any = || match rng.u8(..5) {
        0 => f64::from_bits(rng.u64(..)),
        1 => f32::from_bits(rng.u32(..)).into(),
        2 => f64::from(rng.i32(-400..400)) / 8.0,
        _ => (rng.f64() - 0.4) * 10f64.powi(rng.i32(-1..3)),
    };
    let random = std::iter::repeat_with(|| (Some(any()), Some(any())));
    let pairs = iproduct!(special.clone(), special).chain(random).take(ROWS);
    let (x, y): (Vec<_>, Vec<_>) = pairs.unzip();
    [x, y].map(|values| cast(&Float64Array::from(values), data_type).unwrap())
}

fn places(data_type: &DataType) -> ArrayRef {
    let rng = &mut Rng::with_seed(2);
    let places = (0..ROWS).map(|_| match rng.u8(..20) {
        0 => rng.choice([None, Some(i32::MIN), Some(i32::MAX), Some(308), Some(-308)]).unwrap(),
        1..8 => Some(rng.i32(-42..42)),
        _ => Some(rng.i32(-4..5)),
    });
    cast(&Int32Array::from_iter(places), data_type).unwrap()
}

macro_rules! float_tests {
    ($test:ident, $T:ty, $F:ident) => {
        #[test]
        fn $test() {
            let [x, y] = &floats(&<$T>::DATA_TYPE);
            let unary: [(_, fn($F) -> $F, _); 25] = [
                ("abs", $F::abs, 0),
                ("ceil", $F::ceil, 0),
                ("floor", $F::floor, 0),
                ("round", $F::round, 0),
                ("trunc", |x| if x == 0.0 { 0.0 } else { x.trunc() }, 0),
                ("signum", |x| if x == 0.0 { 0.0 } else { x.signum() }, 0),
                ("degrees", $F::to_degrees, 0),
                ("radians", $F::to_radians, 0),
                ("cbrt", $F::cbrt, 0),
                ("exp", $F::exp, 4),
                ("ln", $F::ln, 4),
                ("log", |x| x.log(10.0), 4),
                ("log2", $F::log2, 4),
                ("log10", $F::log10, 4),
                ("sin", $F::sin, 4),
                ("cos", $F::cos, 4),
                ("tan", $F::tan, 4),
                ("cot", |x| 1.0 / x.tan(), 4),
                ("asin", $F::asin, 4),
                ("acos", $F::acos, 4),
                ("atan", $F::atan, 4),
                ("sinh", $F::sinh, 4),
                ("cosh", $F::cosh, 4),
                ("tanh", $F::tanh, 4),
                ("asinh", $F::asinh, 4),
            ];
            let one = |(name, f, ulps): (_, fn($F) -> $F, _)| Check {
                ulps,
                ..call(name, &[x], map::<$T, $T>(x, x, |x, _| Some(f(x))))
            };
            let two = |name, f: fn($F, $F) -> $F| Check {
                ulps: 4,
                ..call(name, &[x, y], map::<$T, $T>(x, y, |x, y| Some(f(x, y))))
            };
            let (short, long) = (&places(&Int32), &places(&Int64));
            let rounded = map::<$T, Int32Type>(x, short, |x, places| {
                let factor = 10f64.powi(places) as $F;
                Some((x * factor).round() / factor)
            });
            let truncated = map::<$T, Int64Type>(x, long, |x, places| {
                let factor = $F::powi(10.0, places as i32);
                Some((x * factor).trunc() / factor)
            });
            let root = map::<$T, $T>(x, x, |x, _| (x >= 0.0 || x.is_nan()).then(|| x.sqrt()));
            let values = x.as_primitive::<$T>();
            let replaced = values.iter().zip(y.as_primitive::<$T>());
            let replaced = replaced.map(|(x, y)| if x?.is_nan() { y } else { x });
            let flags = |test: fn($F) -> bool| Arc::new(BooleanArray::from_unary(values, test));
            let others = [
                one(("acosh", $F::acosh, 4)),
                one(("atanh", $F::atanh, 4)),
                two("atan2", $F::atan2),
                two("log", |base, x| x.log(base)),
                call("round", &[x, short], rounded),
                call("trunc", &[x, long], truncated),
                call("sqrt", &[x], root),
                call("nanvl", &[x, y], Arc::new(PrimitiveArray::<$T>::from_iter(replaced))),
                call("isnan", &[x], flags($F::is_nan)),
                call("iszero", &[x], flags(|x| x == 0.0)),
            ];
            verify(&unary.map(one));
            verify(&others);
        }
    };
}

float_tests!(doubles_match_rust, Float64Type, f64);
float_tests!(singles_match_rust, Float32Type, f32);

fn power(x: &ArrayRef, y: &ArrayRef) -> Check {
    let power = |x: f64, y| (!(x == 0.0 && y < 0.0)).then(|| x.powf(y));
    call("power", &[x, y], map::<Float64Type, Float64Type>(x, y, power))
}

#[test]
fn powers_match_rust() {
    let [x, y] = &floats(&Float64);
    verify(&[Check { ulps: 4, ..power(x, y) }]);
}

#[test]
fn integer_powers_and_their_logarithms_are_exact_on_every_device() {
    let column = |f: &dyn Fn(i32) -> f64| -> ArrayRef {
        Arc::new(Float64Array::from_iter_values((0..450).map(f)))
    };
    let (bases, exponents) = (column(&|n| (n / 15 - 12).into()), column(&|n| (n % 15 - 2).into()));
    let (tens, twos) = (|n: i32| n % 45 - 22, |n: i32| n * 4 - 900);
    let whole_decimals = Decimal128Array::from_iter_values((0..450).map(|n| 3i128.pow(n % 80)));
    let whole_decimals: ArrayRef = Arc::new(whole_decimals.with_data_type(Decimal128(38, 0)));
    verify(&[
        power(&bases, &exponents),
        call("log10", &[&column(&|n| 10f64.powi(tens(n)))], column(&|n| tens(n).into())),
        call("log2", &[&column(&|n| 2f64.powi(twos(n)))], column(&|n| twos(n).into())),
        call("cbrt", &[&column(&|n| n.pow(3).into())], column(&|n| n.into())),
        call("log", &[&column(&|_| 3.0), &whole_decimals], column(&|n| (n % 80).into())),
    ]);
}

/// Values of any whole type, with the ends of its range, halves, and every length.
pub(super) fn integers(data_type: &DataType, seed: u64) -> Vec<Option<i128>> {
    let (rng, (low, high)) = (&mut Rng::with_seed(seed), range(data_type));
    let value = |_| match rng.u8(..8) {
        0 => rng.choice([None, Some(low), Some(high), Some(0), Some(1), Some(-1)]).unwrap(),
        1 => Some(rng.i128(-30..30) * 5 * 10i128.pow(rng.u32(..high.ilog10() - 1))),
        2 => Some(rng.i128(-3..24)),
        _ => Some(rng.i128(low..=high) >> rng.u32(..high.ilog2())),
    };
    (0..ROWS).map(value).map(|value| Some(value?.clamp(low, high))).collect()
}

fn range(data_type: &DataType) -> (i128, i128) {
    match data_type {
        Decimal32(digits, _) | Decimal64(digits, _) | Decimal128(digits, _) => {
            let high = 10i128.pow((*digits).into()) - 1;
            (-high, high)
        }
        _ => {
            let count = 1 << (8 * data_type.primitive_width().unwrap());
            if data_type.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
        }
    }
}

/// A column with these unscaled values, or null where one is out of range.
pub(super) fn integer_column(data_type: &DataType, values: &[Option<i128>]) -> ArrayRef {
    let (low, high) = range(data_type);
    let values = values.iter().map(|value| value.filter(|value| (low..=high).contains(value)));
    let scale = match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => *scale,
        _ => 0,
    };
    cast(&Decimal128Array::from_iter(values).with_data_type(Decimal128(38, scale)), data_type)
        .unwrap()
}

fn nearest_multiple(x: i128, digits: i64) -> i128 {
    let unit = 10i128.checked_pow(digits.clamp(0, 39) as u32);
    unit.map_or(0, |unit| (x.abs() + unit / 2) / unit * unit * x.signum())
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// Makes checks for an integer or decimal type from functions of unscaled values.
struct Whole {
    data_type: DataType,
    values: [Vec<Option<i128>>; 2],
}

impl Whole {
    fn new(data_type: DataType) -> Self {
        Self { values: [3, 4].map(|seed| integers(&data_type, seed)), data_type }
    }

    fn check(
        &self,
        name: &'static str,
        second: Option<(ArrayRef, Vec<Option<i128>>)>,
        f: impl Fn(i128, i128) -> Option<i128>,
    ) -> Check {
        let first = integer_column(&self.data_type, &self.values[0]);
        let pairs = self.values[0].iter().zip(second.as_ref().map_or(&self.values[0], |s| &s.1));
        let expected = pairs.map(|(x, y)| f((*x)?, (*y)?)).collect_vec();
        let args = [&first].into_iter().chain(second.as_ref().map(|s| &s.0)).collect_vec();
        call(name, &args, integer_column(&self.data_type, &expected))
    }

    fn unary(&self, name: &'static str, f: impl Fn(i128) -> Option<i128>) -> Check {
        self.check(name, None, |x, _| f(x))
    }

    fn binary(&self, name: &'static str, f: impl Fn(i128, i128) -> Option<i128>) -> Check {
        let values = self.values[1].clone();
        self.check(name, Some((integer_column(&self.data_type, &values), values)), f)
    }

    fn to_places(&self, name: &'static str, f: impl Fn(i128, i64) -> i128) -> Check {
        let values = places(&Int32).as_primitive::<Int32Type>().iter().collect_vec();
        let values = values.into_iter().map(|places| places.map(i128::from)).collect();
        let column = places(if name == "round" { &Int32 } else { &Int64 });
        self.check(name, Some((column, values)), |x, places| Some(f(x, places as i64)))
    }

    fn divisors(&self) -> [Check; 2] {
        let lcm = |a: i128, b: i128| (a / gcd(a, b).max(1)).abs().checked_mul(b.abs());
        [self.binary("gcd", |a, b| Some(gcd(a, b))), self.binary("lcm", lcm)]
    }
}

#[test]
fn integers_match_rust() {
    for data_type in [Int8, UInt16, Int32, Int64, UInt64] {
        let ((low, high), whole) = (range(&data_type), Whole::new(data_type.clone()));
        let (count, width) = (high - low + 1, i128::from((high - low + 1).ilog2()));
        let shift_left = |x: i128, n: i128| x.wrapping_shl(n.rem_euclid(width) as u32);
        let round = |x, places: i64| match -places > high.ilog10().into() {
            true => 0,
            false => nearest_multiple(x, -places),
        };
        let mut checks = vec![
            whole.unary("abs", |x| Some(x.abs())),
            whole.to_places("round", round),
            whole.binary("&", |a, b| Some(a & b)),
            whole.binary("|", |a, b| Some(a | b)),
            whole.binary("BIT_XOR", |a, b| Some(a ^ b)),
            whole.binary("<<", |x, n| Some((shift_left(x, n) - low).rem_euclid(count) + low)),
            whole.binary(">>", |x, n| Some(x >> n.rem_euclid(width))),
        ];
        if data_type == Int64 {
            let factorial = |n| (0..25).contains(&n).then(|| (1..=n).product());
            checks
                .extend(whole.divisors().into_iter().chain([whole.unary("factorial", factorial)]));
        }
        verify(&checks);
    }
}

#[test]
fn decimals_match_rust() {
    for (data_type, digits, scale) in
        [(Decimal32(9, 2), 9, 2), (Decimal64(18, 18), 18, 18), (Decimal128(38, 10), 38, 10)]
    {
        let (whole, unit) = (Whole::new(data_type), 10i128.pow(scale as u32));
        let trunc = |x, places: i64| match scale - places {
            dropped if dropped >= digits => 0,
            dropped => x - x % 10i128.pow(dropped.max(0) as u32),
        };
        let [gcd, lcm] = whole.divisors();
        // A multiple may have more digits than its type allows, as long as it has no more bits.
        let lcm = (digits == 38).then(|| {
            let wanted = arrow::compute::is_null(&lcm.expected).unwrap();
            let args = lcm.args.iter().map(|arg| arrow::compute::nullif(arg, &wanted).unwrap());
            Check { args: args.collect(), ..lcm }
        });
        let checks = [
            whole.unary("abs", |x| Some(x.abs())),
            whole.unary("floor", |x| Some(x.div_euclid(unit) * unit)),
            whole.unary("ceil", |x| Some(-(-x).div_euclid(unit) * unit)),
            whole.unary("trunc", |x| Some(x / unit * unit)),
            whole.to_places("trunc", trunc),
            whole.to_places("round", |x, places| nearest_multiple(x, scale - places)),
            gcd,
        ];
        verify(&checks.into_iter().chain(lcm).collect_vec());
    }
}

#[test]
fn an_argument_without_a_type_gives_null() {
    let nothing = Expr::input(0, &Null).unwrap();
    let test = Expr::function("iszero", &[nothing], &Boolean).unwrap();
    assert_eq!(test.as_constant().unwrap().logical_null_count(), 1);
}
