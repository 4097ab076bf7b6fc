//! First runs, each from an empty kernel cache.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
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

fn scripts_come_to_use_the_device(device: &str) {
    let machine = Machine::new();
    let is_deferred = || {
        let run = machine.run(device, &[], GROUPS);
        assert_eq!(run.out, GROUPS_CSV);
        run.err.contains("cold-start")
    };
    assert!(is_deferred());
    is_deferred();
    assert!(!is_deferred());
    assert!(machine.run(device, &[], &format!("EXPLAIN ANALYZE {GROUPS}")).out.contains("GpuAgg"));
}

#[test]
fn a_script_runs_on_the_cpu_at_first_and_on_the_device_by_its_third_run() {
    scripts_come_to_use_the_device("host");
}

#[test]
#[ignore = "needs the simulator"]
fn a_script_exits_cleanly_while_nvrtc_is_running() {
    scripts_come_to_use_the_device("cuda");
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
    assert!(plan("1G", "(SELECT value AS v FROM range(200000))").contains("GpuSort"));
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
fn an_interrupt_does_not_wait_for_the_compiler() {
    let machine = Machine::new();
    // It ends only once the test has removed its folder.
    let compiler =
        machine.compiler("touch \"$here/began\"; while [ -d \"$here\" ]; do sleep 0.1; done");
    let mut child = Command::new(env!("CARGO_BIN_EXE_datafusion-cuda-cli"))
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
}

#[test]
fn a_plans_kernels_are_all_started_while_it_is_planned() {
    let sql = "CREATE TABLE a AS SELECT value AS id FROM range(1000); \
               CREATE TABLE b AS SELECT value % 2000 AS id, value % 5 AS k FROM range(200000); \
               CACHE TABLE a; CACHE TABLE b; SET gpu.strict = true; EXPLAIN ANALYZE \
               SELECT k, sum(a.id) AS total FROM a JOIN b USING (id) GROUP BY k ORDER BY total";
    let plan = Machine::new().run("host", &[], sql).out;
    assert!(plan.contains("GpuHashJoinExec") && !plan.contains("late_kernels"), "{plan}");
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
    let run = Machine::new().run("host", &[], &format!("SET gpu.min_rows = 1000000; {sql}"));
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
