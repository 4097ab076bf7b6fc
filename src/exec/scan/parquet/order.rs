//! Orders a scan's files and row groups so that the best values of a column come first. Ties, and
//! whatever has no statistics, keep their order.

use std::cmp::Ordering;

use datafusion::arrow::array::make_comparator;
use datafusion::arrow::compute::SortOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::physical_expr::expressions::Column;
use itertools::Itertools;

use super::column::FileColumn;
use super::file::RowGroup;
use crate::plan::BestFirst;
use crate::plan::Files;

fn compare<T: Ord>(best: BestFirst, a: T, b: T) -> Ordering {
    if best.is_descending { b.cmp(&a) } else { a.cmp(&b) }
}

/// The byte ranges of one file are taken to follow the column's order, as those of a log do.
pub(super) fn order_files<T>(
    best: BestFirst,
    scan: &Files,
    files: &mut Vec<T>,
    file_of: fn(&T) -> &PartitionedFile,
) {
    let projection = scan.source().projection().expect("a Parquet source has one");
    let Some(column) = projection.as_ref()[best.column].expr.downcast_ref::<Column>() else {
        return;
    };
    let end = |file: &PartitionedFile| {
        let known = file.statistics.as_ref()?.column_statistics.get(column.index())?;
        let end = if best.is_descending { &known.max_value } else { &known.min_value };
        end.get_value().filter(|end| !end.is_null()).cloned()
    };
    let start = |file: &PartitionedFile| file.range.as_ref().map_or(0, |range| range.start);
    let (known, unknown): (Vec<_>, Vec<_>) =
        files.drain(..).map(|file| (end(file_of(&file)), file)).partition(|(end, _)| end.is_some());
    let known = known.into_iter().sorted_by(|(a, first), (b, second)| {
        let by_value = if best.is_descending { b.partial_cmp(a) } else { a.partial_cmp(b) };
        by_value.unwrap_or(Ordering::Equal).then(compare(
            best,
            start(file_of(first)),
            start(file_of(second)),
        ))
    });
    files.extend(known.chain(unknown).map(|(_, file)| file));
}

/// The groups are of one file. Returns `None` if it has no statistics to go by.
pub(super) fn order_row_groups(best: BestFirst, groups: &mut [RowGroup]) -> Option<()> {
    let file = groups.first()?.file.clone();
    let FileColumn::Stored { expr, .. } = &file.columns[best.column] else { return None };
    let (name, metadata) = (expr.downcast_ref::<Column>()?.name(), &file.metadata);
    let statistics =
        StatisticsConverter::try_new(name, metadata.schema(), metadata.parquet_schema()).ok()?;
    let all = metadata.metadata().row_groups();
    let ends = match best.is_descending {
        true => statistics.row_group_maxes(all),
        false => statistics.row_group_mins(all),
    };
    let options = SortOptions { descending: best.is_descending, nulls_first: false };
    let order = ends.ok().and_then(|ends| make_comparator(&ends, &ends, options).ok())?;
    groups.sort_by(|a, b| order(a.index, b.index));
    Some(())
}
