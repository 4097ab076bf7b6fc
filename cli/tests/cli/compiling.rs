//! First runs, each from a kernel cache that is empty or has only the library.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::*;

const GROUPS: &str =
    "SELECT value % 2 AS k, sum(value) AS total FROM range(200000) GROUP BY k ORDER BY k";
const GROUPS_CSV: &str = "k,total\n0,9999900000\n1,10000000000\n";

/// A kernel cache of its own, and a place for a stand-in compiler.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A machine on which `doctor` has run for the host device.
    fn with_library() -> Self {
        static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
            let cache = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("library");
            let environment = [("DATAFUSION_CUDA_CACHE", cache.to_str().unwrap())];
            assert!(run_with(&environment, &["--device", "host", "doctor"], "").succeeded);
            cache
        });
        let machine = Self::new();
        let copy = Command::new("cp").arg("-rp").args([&*LIBRARY, &machine.path("cache")]).status();
        assert!(copy.unwrap().success());
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, device: &str, environment: &[(&str, &str)], sql: &str) -> Run {
        let cache = self.path("cache");
        let own = [
            ("DATAFUSION_CUDA_CACHE", cache.to_str().unwrap()),
            ("RUST_LOG", "datafusion_cuda=info,datafusion_cuda_kernels=debug"),
        ];
        let arguments = ["--device", device, "-q", "--format", "csv", "-c", sql];
        let run = run_with(&[&own, environment].concat(), &arguments, "");
        assert!(run.succeeded, "{}", run.err);
        run
    }

    /// Returns a compiler that runs `script` in place of each compilation.
    fn compiler(&self, script: &str) -> String {
        let path = self.path("compiler");
        let text = format!(
            "#!/bin/sh\nhere=$(dirname \"$0\")\ncase \"$*\" in *-shared*) ;; *) exec c++ \"$@\" ;; esac\n{script}\n"
        );
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path.to_str().unwrap().into()
    }
}

/// Returns the general and the fused launches in the output of `EXPLAIN ANALYZE`, and the kernels that it waited for.
fn launches(plan: &str) -> [usize; 3] {
    ["general_launches=", "fused_launches=", "late_kernels="].map(|name| {
        let is_past = |letter: char| !letter.is_ascii_digit();
        let counts = plan.split(name).skip(1).map(|rest| rest.split(is_past).next().unwrap());
        counts.map(|count| count.parse::<usize>().unwrap()).sum()
    })
}

#[test]
fn without_the_doctor_scripts_build_the_library_and_come_to_use_the_device() {
    let machine = Machine::new();
    let is_cold = |_: &usize| {
        let run = machine.run("host", &[], GROUPS);
        assert_eq!(run.out, GROUPS_CSV);
        run.err.contains("cold-start")
    };
    assert!((1..200).contains(&(0..200).take_while(is_cold).count()));
    assert!(machine.run("host", &[], &format!("EXPLAIN ANALYZE {GROUPS}")).out.contains("GpuAgg"));
}

#[test]
fn after_the_doctor_new_queries_run_on_the_device_and_start_no_compiler() {
    let queries = [
        "SELECT shop, count(*), avg(price), max(day) FROM t WHERE units > 2 AND note LIKE '%7%' GROUP BY shop ORDER BY 2 DESC LIMIT 3",
        "SELECT extract(month FROM day), sum(CASE WHEN units % 2 = 0 THEN price * units END), count(DISTINCT shop) FROM t GROUP BY 1",
        "SELECT upper(a.shop), min(b.price - a.price) FROM t a LEFT JOIN t b ON a.id = b.id + 5 AND a.shop = b.shop GROUP BY 1",
        "SELECT id, rank() OVER w, sum(price) OVER w FROM t WINDOW w AS (PARTITION BY shop ORDER BY day) ORDER BY note LIMIT 9",
    ];
    let table = "CREATE TABLE t AS SELECT value AS id, 'shop ' || (value % 9) AS shop, nullif(value % 7, 0) AS units, \
        value / 8.0 AS price, CAST(value % 900 + 19000 AS DATE) AS day, 'a longer note, number ' || value AS note \
        FROM range(3000); CACHE TABLE t";
    let explained = queries.map(|sql| format!("EXPLAIN ANALYZE {sql}")).join("; ");
    let sql = format!(
        "SET gpu.enabled = false; {}; {explained}",
        table.replace("CACHE", "SET gpu.enabled = true; CACHE")
    );
    let run = Machine::with_library().run("host", &[], &sql);
    assert_eq!(run.out.matches("DeviceToHostExec").count(), queries.len(), "{}", run.out);
    assert!(matches!(launches(&run.out), [(4..), 0, 0]), "{}\n{}", run.out, run.err);
    assert!(!run.err.contains("compiled "), "{}", run.err);
}

fn sum_of_squares(rows: usize) -> String {
    format!(
        "SET gpu.strict = true; EXPLAIN ANALYZE SELECT sum(value * value % 1000) FROM range({rows})"
    )
}

#[test]
fn a_query_that_short_processes_repeat_ends_up_fused_with_no_wait() {
    let machine = Machine::with_library();
    let is_general = |_: &usize| {
        let [_, fused, late] = launches(&machine.run("host", &[], &sum_of_squares(1_000_000)).out);
        assert_eq!(late, 0);
        fused == 0
    };
    assert!((1..200).contains(&(0..200).take_while(is_general).count()));
}

#[test]
fn a_long_query_changes_tier_between_batches() {
    // How long is long enough depends on the machine.
    let changes = |doublings: usize| {
        let run =
            Machine::with_library().run("host", &[], &sum_of_squares(30_000_000 << doublings));
        let [general, fused, late] = launches(&run.out);
        assert!(general > 0 && late == 0, "{}", run.out);
        fused > 0
    };
    assert!((0..6).any(changes));
}

#[test]
fn a_fused_kernel_that_fails_to_compile_leaves_its_query_in_the_general_tier() {
    let machine = Machine::with_library();
    let compiler = machine.compiler("touch \"$here/tried\"; exit 1");
    let tries = |doublings: usize| {
        let sql = sum_of_squares(30_000_000 << doublings);
        let run = machine.run("host", &[("CXX", &compiler)], &format!("{sql}; {sql}"));
        assert!(matches!(launches(&run.out), [(1..), 0, 0]), "{}", run.out);
        machine.path("tried").exists()
    };
    assert!((0..6).any(tries));
}

#[test]
#[ignore = "needs the simulator"]
fn a_script_exits_cleanly_at_any_point_of_nvrtcs_first_compilation() {
    for rows in (1..=12).map(|step| step * 150_000) {
        let sql = GROUPS.replace("200000", &rows.to_string());
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    assert!(Machine::new().run("cuda", &[], &sql).err.contains("cold-start"));
                });
            }
        });
    }
}

#[test]
fn a_cold_start_is_explained_unless_an_option_or_the_size_of_the_work_says_to_wait() {
    let plan = |sql: &str| Machine::new().run("host", &[], sql).out;
    let cold = plan(&format!("EXPLAIN ANALYZE {GROUPS}"));
    assert!(
        cold.contains("ColdStartExec: reason=cold-start") && !cold.contains("GpuAgg"),
        "{cold}"
    );
    assert!(cold.contains("[not worth it: cold-start]"), "{cold}");
    for option in ["strict = true", "min_rows = 0", "cold_start = 'wait'"] {
        assert!(
            plan(&format!("SET gpu.{option}; EXPLAIN {GROUPS}")).contains("GpuAgg"),
            "{option}"
        );
    }
    let large = "CREATE TABLE t AS SELECT value AS v FROM range(200000); \
                 EXPLAIN SELECT sum(a.v * b.v) FROM t a, t b";
    assert!(plan(large).contains("GpuAgg"));
    // Stock takes quadratic time over these few rows.
    let filled = "CREATE TABLE t AS SELECT value AS v FROM range(200000); \
                  EXPLAIN SELECT last_value(nullif(v, 3)) IGNORE NULLS OVER (ORDER BY v) FROM t";
    assert!(plan(filled).contains("GpuWindow"));
    assert!(plan(&filled.replace("IGNORE NULLS", "")).contains("cold-start"));
    assert!(plan(&format!("SET gpu.cold_start = 'cpu'; {large}")).contains("cold-start"));
}

#[test]
fn work_that_might_not_fit_in_datafusions_pool_waits_for_its_kernels() {
    let plan = |pool: &str, rows: &str| {
        let sql = format!(
            "CREATE TABLE t AS SELECT value AS v FROM range(200000); \
             SET datafusion.runtime.memory_limit = '{pool}'; \
             EXPLAIN SELECT v % 7 FROM {rows} ORDER BY 1"
        );
        Machine::new().run("host", &[], &sql).out
    };
    assert!(plan("1G", "t").contains("cold-start"));
    assert!(plan("4M", "t").contains("GpuSort"));
    // Nothing tells how many rows a series of times has.
    let times = "range(TIMESTAMP '2020-01-01', TIMESTAMP '2020-01-03', INTERVAL '1 second')";
    assert!(
        plan("1G", &format!("(SELECT CAST(value AS BIGINT) AS v FROM {times})"))
            .contains("GpuSort")
    );
}

#[test]
fn many_kernels_share_a_few_compilers() {
    let machine = Machine::new();
    let compiler = machine.compiler(
        "touch \"$here/running.$$\"; ls \"$here\" | grep -c running >> \"$here/counts\"\n\
         c++ \"$@\" -O0; rm \"$here/running.$$\"",
    );
    let cores = std::thread::available_parallelism().unwrap().get().min(16);
    let branches: Vec<_> = (1..=2 * cores + 4)
        .map(|terms| format!("SELECT sum(value{}) FROM range(9)", " * value".repeat(terms)))
        .collect();
    let sql = format!("SET gpu.strict = true; {}", branches.join(" UNION ALL "));
    machine.run("host", &[("CXX", &compiler)], &sql);
    let counts = fs::read_to_string(machine.path("counts")).unwrap();
    let counts: Vec<usize> = counts.lines().map(|count| count.parse().unwrap()).collect();
    assert!(counts.len() >= branches.len(), "{counts:?}");
    assert!(counts.iter().all(|&count| count <= cores + cores.div_ceil(2)), "{counts:?}");
}

#[test]
fn an_interrupt_does_not_wait_for_the_compiler_and_removes_its_files() {
    let (machine, temporary) = (Machine::new(), tempfile::tempdir().unwrap());
    // It ends only once the test has removed its folder.
    let compiler = machine.compiler(
        "trap '' TERM; touch \"$TMPDIR/part\" \"$here/began\"; while [ -d \"$here\" ]; do sleep 0.1; done",
    );
    let mut child = Command::new(env!("CARGO_BIN_EXE_datafusion-cuda-cli"))
        .env("TMPDIR", temporary.path())
        .env("DATAFUSION_CUDA_CACHE", machine.path("cache"))
        .env("CXX", compiler)
        .args(["--device", "host", "--strict", "-q", "-c", GROUPS])
        .spawn()
        .unwrap();
    while !machine.path("began").exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    interrupt(&child);
    // Any other exit waits for half a minute.
    let has_ended = |_| {
        std::thread::sleep(Duration::from_millis(100));
        child.try_wait().unwrap().is_some()
    };
    assert!((0..200).any(has_ended));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn rare_nulls_in_many_columns_compile_few_kernels() {
    let column = |n: usize| format!("nullif(value % 100000, {}) AS c{n}", 7 + n * 9000);
    let columns: Vec<_> = (0..6).map(column).collect();
    let sql = format!(
        "CREATE TABLE t AS SELECT {} FROM range(100000); SET gpu.strict = true; \
         SET gpu.batch_rows = 4096; SELECT count(c0 + c1 + c2 + c3 + c4 + c5) AS n FROM t",
        columns.join(", ")
    );
    let run = Machine::new().run(
        "host",
        &[],
        &format!("SET gpu.min_rows = 1000000; SET gpu.cold_start = 'wait'; {sql}"),
    );
    assert_eq!(run.out, "n\n99994\n");
    assert!((1..=2).contains(&run.err.matches("compiled aggregate_all").count()), "{}", run.err);
}

#[test]
fn a_kernel_cache_that_cannot_be_used_does_no_harm() {
    for cache in ["/dev/null/kernels", "/proc/sys", "/tmp"] {
        assert_eq!(sum_on("host", &[("DATAFUSION_CUDA_CACHE", cache)]).out, SUM_CSV);
    }
}

#[test]
fn kernels_are_stored_shared_between_literals_and_rebuilt_when_damaged() {
    let parent = tempfile::tempdir().unwrap();
    let cache = parent.path().join("cache");
    let environment = [
        ("DATAFUSION_CUDA_CACHE", cache.to_str().unwrap()),
        ("RUST_LOG", "datafusion_cuda_kernels=debug"),
    ];
    assert!(sum_on("host", &environment).err.contains("compiled aggregate_all"));

    let other_literals = SUM.replace('2', "3");
    let again =
        run_with(&environment, &["--device", "host", "--strict", "-c", &other_literals], "");
    assert!(again.succeeded && !again.err.contains("compiled aggregate_all"), "{}", again.err);

    fs::read_dir(&cache)
        .unwrap()
        .for_each(|entry| fs::write(entry.unwrap().path(), [7; 100]).unwrap());
    let rebuilt = sum_on("host", &environment);
    assert!(rebuilt.out == SUM_CSV && rebuilt.err.contains("compiled aggregate_all"));
}
