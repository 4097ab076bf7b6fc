//! With a compiler that builds nothing, every query that is not strict runs again on the CPU. No
//! harness may take that for a pass.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

const SUM: &str = "SELECT sum(value * 2) FROM range(10)";

/// Runs `sqllogic` in `folder`. Returns whether it passed, and what it printed.
fn with_broken_compiler(folder: &TempDir, arguments: &[&str]) -> (bool, String) {
    let compiler = folder.path().join("compiler");
    let script = "#!/bin/sh\ncase \"$*\" in *-shared*) exit 1 ;; *) exec c++ \"$@\" ;; esac\n";
    fs::write(&compiler, script).unwrap();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o700)).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sqllogic"))
        .current_dir(folder)
        .envs([("CXX", compiler), ("DATAFUSION_CUDA_CACHE", folder.path().join("cache"))])
        .args(arguments)
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn assert_refused(folder: &TempDir, arguments: &[&str]) -> String {
    let (passed, printed) = with_broken_compiler(folder, arguments);
    assert!(!passed && printed.contains("ran again on the CPU"), "{arguments:?}\n{printed}");
    printed
}

#[test]
fn explain_analyze_counts_a_rerun_and_gives_its_reason() {
    let sql = format!("SET gpu.min_rows = 0; EXPLAIN ANALYZE {SUM}");
    let (passed, printed) =
        with_broken_compiler(&folder_with(&[]), &["cli", "--device", "host", "-c", &sql]);
    assert!(passed, "{printed}");
    for part in
        ["cpu_reruns=1", "| 0 of ", "| AggregateExec", "on the CPU", "[unavailable: cpu-rerun]"]
    {
        assert!(printed.contains(part), "{part}\n{printed}");
    }
}

#[test]
fn sql_files_fail_on_a_rerun() {
    let query = format!("query I\n{SUM}\n----\n90\n");
    let folder = folder_with(&[
        ("own.slt", &format!("statement ok\nSET gpu.strict = false\n\n{query}")),
        ("test_files/query.slt", &query),
        // The harness never sees this statement's plan.
        ("test_files/table.slt", &format!("statement ok\nCREATE TABLE t AS {SUM}\n")),
    ]);
    assert_refused(&folder, &["files", "own.slt"]);
    assert_refused(&folder, &["upstream", "table.slt"]);
    assert!(assert_refused(&folder, &["upstream", "query.slt"]).contains("0.0% wholly"));
}

#[test]
fn random_queries_fail_on_a_rerun() {
    assert_refused(&folder_with(&[]), &["random", "--family", "aggregate", "--count", "12"]);
}

#[test]
fn benchmarks_fail_on_a_rerun() {
    let folder = folder_with(&[("queries/sum.sql", SUM)]);
    fs::create_dir(folder.path().join("tables")).unwrap();
    let lenient = ["--set", "gpu.strict=false", "--set", "gpu.min_rows=0"];
    assert_refused(&folder, &[&["time", ".", "--regime", "parquet"][..], &lenient].concat());
    let tpch = ["cli", "--device", "host", "tpch", "--scale", "0.02", "--query", "1"];
    assert_refused(&folder, &tpch);
}
