//! The order of inner joins, and aggregates that begin below them.

use datafusion::prelude::SessionContext;
use datafusion_cuda_kernels::Tiers;
use datafusion_cuda_sqllogic::{Outcome, optimised_again, session, set, set_tiers, test_device};
use itertools::Itertools;

use crate::{metric, node_names, on_stock, run, same_as_stock};

/// Each table's name and rows. All have the same columns, so that names clash.
const TABLES: [(&str, usize); 5] =
    [("facts", 100_000), ("a", 300), ("b", 40), ("c", 2000), ("d", 7)];

async fn with_tables() -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    // These tests are of plans, and would otherwise spend their time in compilers.
    set_tiers(&ctx, Some(Tiers::General));
    for (name, rows) in TABLES {
        let sql = format!(
            "CREATE TABLE {name} AS SELECT value AS id, value * 7919 % 100 AS x, \
             CAST(nullif(value * 104729 % 293, 5) AS INT) AS y, value * 31 % 1999 AS z, \
             CAST(value % 17 AS DECIMAL(9, 2)) AS price, 'the name of number ' || (value % 4999) AS name, \
             'a place in street ' || value AS place FROM range({rows})"
        );
        on_stock(&ctx, &sql).await;
    }
    ctx
}

fn joined_rows(outcome: &Outcome) -> usize {
    metric(outcome, "GpuHashJoinExec", "output_rows")
}

fn aggregates(outcome: &Outcome) -> usize {
    node_names(outcome).iter().filter(|name| *name == "GpuAggregateExec").count()
}

/// The first join multiplies the facts, and the second drops most of the pairs.
const EXPLODING: &str =
    "SELECT count(*), sum(f.id) FROM facts f JOIN c ON f.x = c.x JOIN d ON c.id = d.z";

#[tokio::test]
async fn a_bad_order_is_changed_unless_an_option_forbids_it() {
    let ctx = with_tables().await;
    let first_join = |outcome: &Outcome| {
        outcome.plan_text().lines().rfind(|line| line.contains("JoinExec")).unwrap().to_string()
    };
    assert!(first_join(&same_as_stock(&ctx, EXPLODING).await).contains("(z@"));
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    assert!(first_join(&same_as_stock(&ctx, EXPLODING).await).contains("(x@"));
}

#[tokio::test]
async fn a_test_that_can_fail_sees_no_rows_that_it_was_spared() {
    let ctx = with_tables().await;
    // No fact has an `x` of 100 or more, so the written order never divides by zero.
    let sql = "SELECT count(*) FROM facts f JOIN c ON f.x = c.id JOIN b ON b.x = c.x AND 1000 / (c.id - 100 + b.id) < 0";
    same_as_stock(&ctx, sql).await;
    let sql = "SELECT c.name, c.place, sum(1000 / (f.x - 50)) FROM facts f JOIN c ON f.x = c.id WHERE c.id % 100 <> 50 GROUP BY 1, 2";
    assert_eq!(aggregates(&same_as_stock(&ctx, sql).await), 1);
}

#[tokio::test]
async fn an_aggregate_begins_below_a_join_if_that_shrinks_it() {
    let ctx = with_tables().await;
    let calls = "count(*), count(f.y), sum(f.price), avg(f.price), avg(f.id), min(f.y), max(f.id) FILTER (WHERE f.y > 9)";
    // Keys of the other side may repeat, and be null.
    for on in ["f.x = c.id", "f.x = c.y", "f.y = c.y AND f.x < c.id"] {
        let sql = format!(
            "SELECT c.place, upper(c.name), {calls} FROM facts f JOIN c ON {on} GROUP BY 1, 2"
        );
        let outcome = same_as_stock(&ctx, &sql).await;
        assert_eq!(aggregates(&outcome), 2, "{}", outcome.plan_text());
        assert!(on.contains('<') || joined_rows(&outcome) <= 2000, "{}", outcome.plan_text());
    }
    let sql = "SELECT g.place, sum(f.price) FROM facts f JOIN facts g ON f.id = g.id GROUP BY 1";
    assert_eq!(aggregates(&same_as_stock(&ctx, sql).await), 1);
}

/// A query of the facts and some other tables, in any order, with cycles, casts and conditions.
fn random_query(rng: &mut fastrand::Rng) -> String {
    let mut names = TABLES[1..].iter().map(|(name, _)| *name).collect_vec();
    rng.shuffle(&mut names);
    names.truncate(rng.usize(2..=4));
    names.insert(0, "facts");
    let mut tests = Vec::new();
    for (index, name) in names.iter().enumerate().skip(1) {
        let earlier = |rng: &mut fastrand::Rng| {
            format!("{}.{}", names[rng.usize(..index)], rng.choice(["x", "y", "z"]).unwrap())
        };
        // One join may multiply rows, and no more, or stock would take too long.
        let key =
            if index == 1 && *name != "c" { rng.choice(["id", "x", "y"]).unwrap() } else { "id" };
        tests.push(format!("{name}.{key} = {}", earlier(rng)));
        tests.extend(match rng.usize(..8) {
            0 => Some(format!("{name}.x = {}", earlier(rng))),
            1 => Some(format!("{name}.z < {}", earlier(rng))),
            2 => Some(format!("({name}.y > 100 OR {} < {})", earlier(rng), earlier(rng))),
            3 => Some(format!("{name}.z < 200")),
            _ => None,
        });
    }
    let [key, other, value] = [(); 3].map(|()| *rng.choice(&names).unwrap());
    let from = format!("FROM {} WHERE {}", names.join(", "), tests.join(" AND "));
    match rng.bool() {
        true => format!("SELECT count(*), sum({key}.id * {other}.y), max({value}.name) {from}"),
        false => format!(
            "SELECT {key}.place, {key}.name, {other}.x % 3, count(*), sum({value}.price) {from} AND {key}.id < 2000 GROUP BY 1, 2, 3"
        ),
    }
}

#[tokio::test]
async fn random_join_graphs_give_stocks_rows() {
    let (ctx, mut changed) = (with_tables().await, 0);
    let seeds =
        std::env::var("DATAFUSION_CUDA_TEST_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let sql = random_query(&mut fastrand::Rng::with_seed(seed));
        let outcome = same_as_stock(&ctx, &sql).await;
        // The new order also holds for work that stays on the CPU.
        set(&ctx, "gpu.strict", false).unwrap();
        set(&ctx, "gpu.min_rows", usize::MAX).unwrap();
        let on_cpu = run(&ctx, &sql).await.unwrap();
        let again = optimised_again(on_cpu.plan.clone(), &ctx).unwrap();
        let again = Outcome::of_plan(again, ctx.task_ctx()).await.unwrap();
        let rows = [&outcome, &on_cpu, &again]
            .map(|outcome| outcome.rows().unwrap().into_iter().sorted().collect_vec());
        assert!(rows.iter().all_equal(), "{sql}");

        let last_keys = |outcome: &Outcome| {
            let keys = outcome
                .plan_text()
                .split_once(" on=[")
                .unwrap()
                .1
                .split(']')
                .next()
                .unwrap()
                .to_string();
            keys.chars().filter(char::is_ascii_alphabetic).sorted().collect_vec()
        };
        changed += usize::from(last_keys(&outcome) != last_keys(&on_stock(&ctx, &sql).await));
        set(&ctx, "gpu.min_rows", 0).unwrap();
        set(&ctx, "gpu.strict", true).unwrap();
    }
    assert!(changed >= seeds as usize / 4, "{changed}");
}

#[tokio::test]
async fn sides_change_places_if_the_build_side_turns_out_far_larger() {
    let ctx = session(&test_device()).unwrap();
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    on_stock(
        &ctx,
        "CREATE TABLE large AS SELECT nullif(value % 5000, 7) AS k, value AS v FROM range(70000)",
    )
    .await;
    on_stock(&ctx, "CREATE TABLE small AS SELECT nullif(value % 40 * 200, 0) AS j, 'n' || value AS s FROM range(60)").await;
    let on = "small ON k = j AND v % 3 <> length(s)";
    for from in ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"] {
        let sql = format!("SELECT s, count(*), count(k), sum(v) FROM large {from} {on} GROUP BY s");
        assert_eq!(metric(&same_as_stock(&ctx, &sql).await, "", "swapped_sides"), 1, "{sql}");
    }
    for (from, value) in
        [("LEFT SEMI", "v"), ("LEFT ANTI", "v"), ("RIGHT SEMI", "j"), ("RIGHT ANTI", "j")]
    {
        let sql = format!("SELECT count(*), sum({value}) FROM large {from} JOIN {on}");
        assert_eq!(metric(&same_as_stock(&ctx, &sql).await, "", "swapped_sides"), 1, "{sql}");
    }
    // The estimate of this probe side is far too low, so the trial ends and the join goes on as planned.
    let many = "(SELECT unnest(range(j, j + 700)) AS j FROM small WHERE j IS NOT NULL)";
    set(&ctx, "gpu.strict", false).unwrap();
    let outcome =
        same_as_stock(&ctx, &format!("SELECT count(*), sum(v) FROM large JOIN {many} ON k = j"))
            .await;
    assert_eq!(metric(&outcome, "", "swapped_sides"), 0);
}
