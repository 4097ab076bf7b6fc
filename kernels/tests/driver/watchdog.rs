//! A GPU that ends any kernel that runs for too long.

use arrow::array::{ArrayRef, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion_cuda_kernels::*;
use itertools::Itertools;

use super::*;

const WATCHDOG: (&str, &str) = ("CUDA_SIM_WATCHDOG", "10000000");

/// Calls a function on one row, and returns its result, or the length of that, as a number.
fn call(name: &str, args: &[ArrayRef], result: DataType) -> Result<i64> {
    let inputs = args.iter().enumerate().map(|(at, arg)| Expr::input(at, arg.data_type()).unwrap());
    let value = Expr::function(name, &inputs.collect_vec(), &result).unwrap();
    let stream = stream_on(gpu(), None);
    let batch = work::upload_columns(&stream, args.to_vec())?.project(&[value]).collect(&stream)?;
    let value = [Expr::input(0, &result).unwrap()];
    let number = match result {
        DataType::Utf8 => Expr::function("octet_length", &value, &DataType::Int32).unwrap(),
        DataType::List(_) => Expr::function("array_length", &value, &DataType::UInt64).unwrap(),
        _ => value[0].clone(),
    };
    let numbers = Pipeline::from(&batch).project(&[number.cast(&DataType::Int64).unwrap()]);
    Ok(work::fetch(&stream, [numbers], 0)?[0])
}

/// Returns `count` lists of the numbers below `size`.
fn lists(count: usize, size: usize) -> ArrayRef {
    let lists = (0..count).map(|_| Some((0..size as i64).map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
}

fn text(string: String) -> ArrayRef {
    Arc::new(StringArray::from(vec![string]))
}

/// Makes each superlinear call on arguments of this size, and gives its outcome and the right one.
fn superlinear_calls(size: usize) -> [(&'static str, Result<i64>, usize); 6] {
    let [a, b] = ["a", "b"].map(|letter| text(letter.repeat(size)));
    let a_last = text("b".repeat(size) + "a");
    let pattern = text(format!("%{}b%", "_".repeat(size / 2)));
    let item = Arc::new(Field::new_list_field(lists(0, 0).data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths([size]);
    let nested = Arc::new(ListArray::new(item.clone(), offsets, lists(size, 50), None));
    [
        ("levenshtein", vec![a.clone(), b.clone()], DataType::Int32, size),
        ("translate", vec![a.clone(), b.clone(), b], DataType::Utf8, size),
        ("btrim", vec![a.clone(), a_last], DataType::Utf8, 0),
        ("~~", vec![a, pattern], DataType::Boolean, 0),
        ("array_has_all", vec![lists(1, size); 2], DataType::Boolean, 1),
        ("array_remove_all", vec![nested, lists(1, 50)], DataType::List(item), 0),
    ]
    .map(|(name, args, result, right)| (name, call(name, &args, result), right))
}

#[test]
#[ignore = "needs the simulator"]
fn superlinear_calls_give_up_before_the_watchdog_ends_them() {
    in_child(&[WATCHDOG, ("CUDA_SIM_CHECK_RACES", "1")], || {
        for (name, outcome, _) in superlinear_calls(10_000) {
            let gave_up = matches!(&outcome, Err(Error::Device(why)) if why.contains("watchdog"));
            assert!(gave_up, "{name}: {outcome:?}");
        }
        for (name, outcome, right) in superlinear_calls(100) {
            assert_eq!(outcome.unwrap(), right as i64, "{name}");
        }
    });
}

#[test]
#[ignore = "needs the simulator"]
fn an_aggregate_collects_superlinear_keys_first_only_under_a_watchdog() {
    in_children(&[&[], &[WATCHDOG]], |case| {
        let stream = stream_on(gpu(), None);
        let inputs = [0, 1].map(|at| Expr::input(at, &DataType::Utf8).unwrap());
        let key = Expr::function("~~", &inputs, &DataType::Boolean).unwrap();
        let plan = AggregationPlan::new(vec![key], vec![], vec![], [Phase::Values; 2]).unwrap();
        let mut aggregation = Aggregation::new(&stream, Arc::new(plan)).unwrap();
        let row = work::upload_columns(&stream, ["abc", "%b_"].map(|own| text(own.into())));
        gpu().start_profile();
        aggregation.add(&stream, row.unwrap()).unwrap();
        assert!(aggregation.advance(&stream, true).unwrap());
        stream.synchronize().unwrap();
        let kernels = gpu().finish_profile().unwrap().kernels;
        let collects = kernels.iter().any(|kernel| kernel.name.starts_with("write_rows"));
        assert_eq!(collects, case == 1);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_kernel_that_is_ended_all_the_same_says_what_to_do() {
    in_child(&[("CUDA_SIM_WATCHDOG", "100")], || {
        let error = work::filter(&stream_on(gpu(), None)).unwrap_err();
        assert!(matches!(&error, Error::Lost(why) if why.contains("drives no display")), "{error}");
    });
}

#[test]
#[ignore = "needs the simulator"]
fn the_doctor_mentions_a_watchdog() {
    in_children(&[&[], &[WATCHDOG]], |case| {
        let findings = examine(DeviceId::Cuda(0));
        let (_, gpu) = findings.into_iter().find(|(subject, _)| *subject == "GPU").unwrap();
        assert_eq!(gpu.unwrap().contains("watchdog"), case == 1);
    });
}
