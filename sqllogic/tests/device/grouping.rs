//! Aggregates whose tables change while they are being filled.

use super::*;

/// Returns a session in which `range(60000)` arrives in order, as 15 batches.
fn in_small_batches() -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 4096).unwrap();
    ctx
}

#[tokio::test]
async fn groups_are_kept_as_later_keys_outgrow_the_layout() {
    let ctx = in_small_batches();
    // Each has narrow keys at first, and those come back once wider ones have been seen.
    let create = "CREATE TABLE g AS SELECT value AS v, \
        CASE WHEN value < 9000 OR value % 2 = 0 THEN value % 50 WHEN value < 20000 THEN -value \
             WHEN value < 40000 THEN value << 20 ELSE value << 46 END AS growing, \
        CASE WHEN value < 30000 OR value % 3 = 0 THEN value % 7 END AS late_nulls, \
        CASE WHEN value < 30000 OR value % 2 = 0 THEN 's' || (value % 9) \
             ELSE 'a much longer string ' || (value % 99) END AS late_long \
        FROM range(60000)";
    on_stock(&ctx, create).await;
    for keys in
        ["growing", "late_nulls", "late_long", "growing, late_nulls", "late_long, late_nulls"]
    {
        let sql = format!("SELECT {keys}, count(*), sum(v), min(v) FROM g GROUP BY {keys}");
        same_as_stock(&ctx, &sql).await;
    }
}

#[tokio::test]
async fn no_row_is_lost_or_counted_twice_when_a_table_fills_unexpectedly() {
    let ctx = in_small_batches();
    // A long run of few groups leaves the table small, with several launches queued on it.
    let key = "CASE WHEN value < 40000 THEN value % 3 ELSE value END * 1000003";
    for keys in [key.to_string(), format!("{key}, {key} << 20")] {
        let sql = format!("SELECT {keys}, count(*), sum(value) FROM range(60000) GROUP BY {keys}");
        same_as_stock(&ctx, &sql).await;
    }
}

#[tokio::test]
async fn an_error_in_any_batch_is_reported_though_nothing_waited_for_it() {
    let ctx = in_small_batches();
    for row in [0, 30_000, 59_999] {
        let value = format!("1000 / (value - {row})");
        for sql in [
            format!("SELECT sum({value}) FROM range(60000)"),
            format!("SELECT value % 5, sum({value}) FROM range(60000) GROUP BY 1"),
            format!("SELECT {value} FROM range(60000)"),
            format!("SELECT {value} FROM range(60000) ORDER BY value DESC"),
        ] {
            assert!(error_of(&ctx, &sql).await.contains("Divide by zero"), "{sql}");
        }
    }
    same_as_stock(&ctx, "SELECT value % 5, sum(value) FROM range(60000) GROUP BY 1").await;
}
