//! Late materialisation of Parquet columns.
//!
//! In `SELECT * FROM t ORDER BY ts LIMIT 5`, only `ts` is needed to choose the rows. The scan then gives that
//! and each row's number, and a [`LateFetch`] above the top-k reads the other columns of five rows. The numbers
//! pass through filters and joins like any column. A filter or a join that keeps very few rows is served too.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{Expr, JoinKind, SortKey, value_type};
use itertools::Itertools;

use super::column_use::{carried_by, copy_of};
use crate::plan::{
    ColumnEstimate, Files, Filter, GpuExec, Join, LateFetch, Operator, ParquetScan, Sort, Trust,
};
use crate::resident::Outlook;
use crate::stock::{scan_of_columns, types_of};

/// With fewer rows than this for each that is fetched, half of the pages would be read anyway.
const MIN_ROWS_PER_FETCHED: f64 = 1.5 * LateFetch::ROWS_PER_PAGE;

/// An estimate of few rows may be far too low, and the CPU then decodes what the device could have. So it must
/// leave this much room, and the columns must have this many bytes a row.
const MARGIN: f64 = 4.0;
const MIN_ROW_BYTES: f64 = 48.0;

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    with_logs(&insert(island), Vec::new(), &mut 0)
}

/// Gives each fetch a slot for the log of its scan, which it finds by following the row numbers down. `wanted`
/// has the columns of `node` that are row numbers, and their slots.
fn with_logs(node: &GpuExec, wanted: Vec<(usize, usize)>, count: &mut usize) -> GpuExec {
    let mut below = vec![Vec::new(); node.inputs.len()];
    let mut row_log = None;
    for (column, slot) in wanted {
        match copy_of(node, column) {
            Some((input, column)) => below[input].push((column, slot)),
            None => row_log = Some(slot),
        }
    }
    if let Operator::LateFetch(fetch) = &node.operator {
        *count += 1;
        row_log = Some(*count);
        below[0].push((fetch.numbers, *count));
    }
    let mut node =
        node.map_inputs(|index, input| with_logs(input, std::mem::take(&mut below[index]), count));
    node.row_log = row_log;
    node
}

fn insert(node: &GpuExec) -> GpuExec {
    let mut result = node.clone();
    let mut fetches = Vec::new();
    // Each round takes the columns of one scan.
    while let Some((narrowed, fetch)) = Goal::of(node).and_then(|goal| goal.fetch_above(&result)) {
        fetches.push((fetch, std::mem::replace(&mut result, narrowed)));
    }
    let below = result.map_inputs(|_, input| insert(input));
    fetches.into_iter().rfold(below, |input, (fetch, whole)| {
        GpuExec::new(fetch, vec![Arc::new(input)], whole.eq_properties().clone(), whole.estimate)
    })
}

/// A node that keeps so few rows that a fetch above it may pay.
struct Goal {
    rows: f64,
    /// Whether it can keep no more than that. If it can, the rows must come in the scan's order, or each batch
    /// of them would read the same pages again.
    is_bounded: bool,
}

/// A node without the columns that are to be fetched, and with their rows' numbers as its last column.
struct Narrowed {
    node: GpuExec,
    scan: Arc<ParquetScan>,
    /// For each column that the node had, the scan's column that it is, if it has been left out.
    late: Vec<Option<usize>>,
}

impl Goal {
    fn of(node: &GpuExec) -> Option<Self> {
        let by_estimate = Self { rows: node.estimate.rows.max(1.0) * MARGIN, is_bounded: false };
        let by_estimate = Some(by_estimate).filter(|_| node.estimate.trust != Trust::Guessed);
        let goal = match &node.operator {
            Operator::Sort(sort) => Self { rows: sort.fetch? as f64, is_bounded: true },
            Operator::Filter(filter) if filter.predicate.is_some() => by_estimate?,
            Operator::Join(_) => by_estimate?,
            _ => return None,
        };
        (goal.rows * MIN_ROWS_PER_FETCHED <= node.estimate.source_rows).then_some(goal)
    }

    fn fetch_above(&self, node: &GpuExec) -> Option<(GpuExec, LateFetch)> {
        let Narrowed { node, scan, late } = self.through(node, &|_| true)?;
        let fetched = late.iter().flatten().copied().sorted().dedup().collect_vec();
        let mut early = 0..;
        let place = |source: &Option<usize>| match source {
            Some(source) => Err(fetched.partition_point(|other| other < source)),
            None => Ok(early.next().expect("it is endless")),
        };
        let columns = late.iter().map(place).collect();
        Some((node, LateFetch { scan, fetched, numbers: early.start, columns }))
    }

    /// Narrows a filter, a join or the top-k, of whose columns those above need only the ones that are not carried.
    fn through(&self, node: &GpuExec, is_carried: &dyn Fn(usize) -> bool) -> Option<Narrowed> {
        let is_streamed = |index: usize| {
            node.operator
                .get::<Join>()
                .is_none_or(|join| index == 1 && join.plan.kind.keeps_probe_order())
        };
        let mut inputs = node.device_inputs().enumerate();
        let (index, below) = inputs.find_map(|(index, input)| {
            let carried = carried_by(node, index, is_carried);
            (!carried.is_empty() && (self.is_bounded || is_streamed(index))).then_some(())?;
            let below = match &input.operator {
                Operator::ParquetScan(scan) => self.of_scan(input, scan, &carried),
                Operator::Filter(_) | Operator::Join(_) => {
                    self.through(input, &|column| carried.contains(&column))
                }
                _ => None,
            };
            Some((index, below?))
        })?;
        let late_source = |column: usize| {
            copy_of(node, column)
                .filter(|(input, _)| *input == index)
                .and_then(|(_, at)| below.late[at])
        };
        let late = (0..node.estimate.columns.len()).map(late_source).collect_vec();
        let mut inputs = node.inputs.clone();
        let types = types_of(&std::mem::replace(&mut inputs[index], Arc::new(below.node)).schema());
        let operator = rebound(&node.operator, index, &types, &below.late, &late);
        Some(Narrowed { node: narrowed(node, operator, inputs, &late), scan: below.scan, late })
    }

    fn of_scan(
        &self,
        node: &GpuExec,
        scan: &Arc<ParquetScan>,
        carried: &[usize],
    ) -> Option<Narrowed> {
        let is_large = self.rows * MIN_ROWS_PER_FETCHED <= scan.rows? as f64;
        let is_resident =
            scan.residency.as_ref().is_some_and(|residency| residency.outlook == Outlook::Resident);
        (is_large && scan.merge.is_none() && !scan.numbers_rows && !is_resident).then_some(())?;
        // Taking rows of several arrays would merge their dictionaries, whose keys may overflow.
        let is_late = |column: &usize| {
            let data_type = &scan.columns[*column].data_type;
            carried.contains(column) && value_type(data_type) == data_type
        };
        let late = (0..scan.columns.len()).map(|column| Some(column).filter(is_late)).collect_vec();
        let bytes = node.estimate.projected(late.iter().flatten().copied()).row_bytes();
        (bytes > 0.0 && (self.is_bounded || bytes >= MIN_ROW_BYTES)).then_some(())?;

        let early = late.iter().positions(Option::is_none).collect_vec();
        let numbering = ParquetScan {
            files: Files(scan_of_columns(&scan.files.0, &early).ok()?),
            columns: early.iter().map(|&column| scan.columns[column].clone()).collect(),
            rows: scan.rows,
            merge: None,
            numbers_rows: true,
            residency: scan.residency.clone(),
        };
        let node = narrowed(node, numbering.into(), Vec::new(), &late);
        Some(Narrowed { node, scan: scan.clone(), late })
    }
}

/// Returns a node like `node`, without its `late` columns and with a last one of row numbers.
fn narrowed(
    node: &GpuExec,
    operator: Operator,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    late: &[Option<usize>],
) -> GpuExec {
    let (schema, early) = (node.schema(), late.iter().positions(Option::is_none));
    let numbers = Arc::new(Field::new("#row", DataType::UInt64, true));
    let fields = early.clone().map(|column| schema.fields()[column].clone()).chain([numbers]);
    let mut estimate = node.estimate.projected(early);
    estimate.columns.push(ColumnEstimate::of_type(&DataType::UInt64));
    let eq_properties = EquivalenceProperties::new(Arc::new(Schema::new(fields.collect_vec())));
    let mut result = GpuExec::new(operator, inputs, eq_properties, Arc::new(estimate));
    (result.operations, result.is_ordered) = (node.operations, node.is_ordered);
    result
}

/// Returns `operator` over a narrowed input, which had these `types` and has lost the columns that are `gone`.
/// It drops its own `late` columns, and passes the row numbers on.
fn rebound(
    operator: &Operator,
    input: usize,
    types: &[DataType],
    gone: &[Option<usize>],
    late: &[Option<usize>],
) -> Operator {
    let column = |index: usize, data_type: &DataType| {
        Expr::input(index, data_type).expect("the type was checked")
    };
    let kept = types.iter().zip(gone).filter(|(_, gone)| gone.is_none());
    let new_types =
        kept.map(|(data_type, _)| data_type.clone()).chain([DataType::UInt64]).collect_vec();
    // These are the input's old columns and its row numbers, if its new columns start at `first`.
    let moved = |first: usize| {
        let mut next = first..;
        let old = types.iter().zip(gone).map(|(data_type, gone)| match gone {
            Some(_) => Expr::null(data_type),
            None => column(next.next().expect("it is endless"), data_type),
        });
        (old.collect_vec(), column(next.start, &DataType::UInt64))
    };
    let output = |columns: &[Expr], old: &[Expr], numbers: Expr| {
        let early = columns.iter().zip(late).filter(|(_, late)| late.is_none());
        early.map(|(value, _)| value.bind(old)).chain([numbers]).collect_vec()
    };
    let (old, numbers) = moved(0);
    match operator {
        Operator::Filter(filter) => Operator::from(Filter {
            predicate: filter.predicate.as_ref().map(|test| test.bind(&old)),
            columns: output(&filter.columns, &old, numbers),
            details: filter.details.clone(),
        }),
        Operator::Sort(sort) => {
            let key = |key: &SortKey| SortKey { value: key.value.bind(&old), ..key.clone() };
            Sort { keys: sort.keys.iter().map(key).collect(), ..Sort::clone(sort) }.into()
        }
        Operator::Join(join) => {
            let unmoved = |first: usize| {
                let other = join.types()[1 - input].iter().zip(first..);
                other.map(|(data_type, index)| column(index, data_type)).collect_vec()
            };
            let (sides, pairs, numbers_in_pairs) = match (input, moved(join.types()[0].len())) {
                (0, _) => (
                    [old.clone(), unmoved(0)],
                    [old.clone(), unmoved(new_types.len())],
                    numbers.clone(),
                ),
                (_, (right, numbers)) => ([unmoved(0), old.clone()], [unmoved(0), right], numbers),
            };
            let (pairs, mark) = (pairs.concat(), column(new_types.len(), &DataType::Boolean));
            use JoinKind::*;
            let columns = match join.plan.kind {
                Inner | Left | Right | Full => output(&join.columns, &pairs, numbers_in_pairs),
                _ => output(&join.columns, &[old, vec![mark]].concat(), numbers),
            };
            let mut plan = join.plan.bind(&sides, &pairs);
            *(if input == 0 { &mut plan.left_types } else { &mut plan.right_types }) = new_types;
            Join { plan: Arc::new(plan), columns, ..Join::clone(join) }.into()
        }
        _ => unreachable!("no other operator carries a column"),
    }
}
