//! What `EXPLAIN` shows of a device node: its operator's settings, what the passes decided, and its estimate.

use std::fmt::Display;

use datafusion::datasource::physical_plan::FileSource;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::{Details, GpuExec, Operator, Sort};

fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Shows nothing of an empty list.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = items.into_iter().join(", ");
    if items.is_empty() { items } else { format!("[{items}]") }
}

fn order(sort: Option<&Sort>) -> String {
    list(sort.map(|sort| &sort.ordering))
}

pub(super) fn details(node: &GpuExec) -> Details {
    let (schema, required) = (node.schema(), &node.required);
    let name = |column: usize| schema.field(column).name();
    let mut details = match &node.operator {
        Operator::Upload(upload) => vec![
            ("device", upload.device.to_string()),
            ("cpu_decodes_because", optional(upload.cpu_decodes)),
            ("merged_by", order(upload.merge.as_ref())),
            ("carried", list(required.columns.carried.iter().map(|&column| name(column)))),
        ],
        Operator::ParquetScan(scan) => {
            let config = scan.files.config();
            let files = config.file_groups.iter().flat_map(|group| group.iter());
            let mut paths = files.map(|file| file.path()).unique();
            let columns = scan.columns_for(&required.columns);
            vec![
                ("file", optional(paths.next())),
                ("more_files", optional(Some(paths.count()).filter(|&more| more > 0))),
                ("projection", list(schema.fields().iter().map(|field| field.name()))),
                (
                    "decoded_late",
                    list(columns.iter().positions(|column| column.is_paged()).map(name)),
                ),
                ("merged_by", order(scan.merge.as_ref())),
                ("limit", optional(config.limit)),
                ("pruned_by", optional(scan.files.source().filter())),
            ]
        }
        Operator::CachedScan(scan) => scan.details.clone(),
        Operator::Filter(filter) => filter.details.clone(),
        Operator::Join(join) => join.details.clone(),
        Operator::Window(window) => window.details.clone(),
        Operator::Unnest(unnest) => unnest.details.clone(),
        Operator::Aggregate(aggregate) => {
            let sorted_by = order(aggregate.sorted_keys.as_ref().map(|keys| &keys.input));
            aggregate.details.iter().cloned().chain([("sorted_by", sorted_by)]).collect()
        }
        Operator::Sort(sort) => vec![
            ("expr", order(Some(sort))),
            ("fetch", optional(sort.fetch)),
            ("top_of_each_group", optional(required.group_top.as_ref().map(|top| top.count()))),
        ],
        Operator::Union(union) => vec![("merged_by", order(union.merge.as_ref()))],
        Operator::Limit(limit) => {
            vec![("skip", limit.skip.to_string()), ("fetch", optional(limit.fetch))]
        }
        Operator::Reuse(reuse) => vec![("id", reuse.id.to_string())],
        Operator::LateFetch(fetch) => {
            vec![("columns", list(fetch.columns.iter().positions(Result::is_err).map(name)))]
        }
    };
    if node.is_source() {
        let unread = required.columns.unread_leaves.iter().map(|(column, _)| name(*column));
        let counts = unread.dedup_with_count().map(|(count, name)| format!("{count} of {name}"));
        let best_first = required.best_first.filter(|_| !node.is_transfer());
        details.push(("unread_leaves", list(counts)));
        details.push(("best_first", optional(best_first.map(|best| name(best.column)))));
    }
    let applied = required.filters.iter().filter(|slot| slot.is_applied);
    let applied = applied.map(|slot| format!("#{} on {}", slot.number, name(slot.column)));
    details.extend([
        ("makes_filters", list(node.filled_slots.iter().map(|(_, slot)| format!("#{slot}")))),
        ("runtime_filters", list(applied)),
        ("estimated_rows", format!("{:.0}", node.estimate.rows.ceil())),
    ]);
    details
}
