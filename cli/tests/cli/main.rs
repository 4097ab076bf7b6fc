//! The program as people run it. The ignored tests need the simulator: `scripts/test` runs them.

mod compiling;

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

const SUM: &str = "SELECT sum(value * 2) AS total FROM range(50000) WHERE value % 2 = 1";
const SUM_CSV: &str = "total\n1250000000\n";

const UNSUPPORTED: &str =
    "SELECT encode(digest(CAST(value AS VARCHAR), 'blake3'), 'hex') FROM range(3)";

struct Run {
    succeeded: bool,
    out: String,
    err: String,
}

/// In an empty home and working folder, with `input` typed at the prompt.
fn run_with(environment: &[(&str, &str)], arguments: &[&str], input: &str) -> Run {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-cuda-cli"));
    command
        .current_dir(&home)
        .env("HOME", home.path())
        .envs(environment.iter().copied())
        .args(arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!err.contains("panicked"), "{err}");
    Run { succeeded: output.status.success(), out, err }
}

fn sum_on(device: &str, environment: &[(&str, &str)]) -> Run {
    run_with(environment, &["--device", device, "--strict", "-q", "--format", "csv", "-c", SUM], "")
}

/// Strict, on the host device, as CSV.
fn commands(flags: &[&str], sql: &str) -> Run {
    run_with(
        &[],
        &[&["--device", "host", "--strict", "-q", "--format", "csv"], flags, &["-c", sql]].concat(),
        "",
    )
}

fn interrupt(child: &Child) {
    let kill = Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status();
    assert!(kill.unwrap().success());
}

fn assert_fails(run: Run, advice: &str) {
    assert!(!run.succeeded && run.out.is_empty() && run.err.contains(advice), "{}", run.err);
}

#[test]
fn statements_come_from_arguments_files_or_the_prompt() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        format!("-- A comment; and a view.\r\nCREATE VIEW v AS {SUM};\n\nSELECT *\nFROM v"),
    )
    .unwrap();
    let prompt = format!("{SUM};\n");
    for (source, input) in
        [(vec!["-c", SUM], ""), (vec!["-f", file.path().to_str().unwrap()], ""), (vec![], &*prompt)]
    {
        let run =
            run_with(&[], &[&["--strict", "-q", "--format", "csv"], &source[..]].concat(), input);
        assert!(run.succeeded && run.out.starts_with(SUM_CSV), "{}{}", run.out, run.err);
        assert!(run.err.starts_with("Device: "));
    }
}

#[test]
fn csv_is_not_cut_short() {
    let run =
        run_with(&[], &["-q", "-b", "3", "--format", "csv", "-c", "SELECT * FROM range(100)"], "");
    assert_eq!(run.out.lines().count(), 101);
}

#[test]
fn failures_give_a_message_and_a_failing_status() {
    assert_fails(run_with(&[], &["--strict", "-q", "-c", UNSUPPORTED], ""), "blake3");
    assert_fails(run_with(&[], &["-f", "missing.sql"], ""), "cannot open missing.sql");
    assert_fails(run_with(&[], &["tpch", "--query", "23"], ""), "1..=22");
    assert_fails(sum_on("abacus", &[]), "auto, cuda, cuda:N or host");
    assert_fails(sum_on("cuda:99", &[]), "NVIDIA driver");
    assert_fails(sum_on("host", &[("CXX", "/no/such/compiler")]), "Install g++ or clang++");
}

#[test]
fn a_file_goes_on_after_a_failure_and_then_fails() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        format!("\u{feff}#!/usr/bin/env sql\nSELECT 'é;' +; /* ; */ {SUM}; SELECT 'open"),
    )
    .unwrap();
    let run = run_with(&[], &["-q", "--format", "csv", "-f", file.path().to_str().unwrap()], "");
    assert!(
        !run.succeeded && run.out == SUM_CSV && run.err.contains("2 statements failed"),
        "{}{}",
        run.out,
        run.err
    );
}

#[test]
fn so_does_a_script_on_standard_input() {
    let script = format!("SELECT 1 +;\nSELECT ';\n\\q' AS s; -- a comment\nSELECT nothing;\n{SUM}");
    let run = run_with(&[], &["-q", "--format", "csv"], &script);
    assert_eq!(run.out, format!("s\n\";\n\\q\"\n{SUM_CSV}"), "{}", run.err);
    assert!(!run.succeeded && run.err.contains("2 statements failed"), "{}", run.err);
}

#[test]
fn an_interrupt_ends_planning_and_removes_what_was_spilled_before() {
    let folder = tempfile::tempdir().unwrap();
    // DataFusion computes this constant while it plans, which takes hours.
    let endless = "SELECT levenshtein(repeat('a', 5000000), repeat('b', 5000000))";
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-cuda-cli"));
    command.args(["--device", "host", "--strict", "-q", "-m", "2m", "-c", LARGE, endless]);
    let mut child = command.env("TMPDIR", folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_ne!(fs::read_dir(&folder).unwrap().count(), 0);
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn the_prompt_has_the_commands_and_the_rc_file_of_datafusion_cli() {
    let rc = tempfile::NamedTempFile::new().unwrap();
    fs::write(&rc, "CREATE TABLE kept AS VALUES (7);").unwrap();
    let path = rc.path().to_str().unwrap();
    let input = "\\pset format json\nCACHE TABLE kept;\nSELECT name, rows\nFROM gpu_cached_tables();\n\\d kept\n\\nonsense\nSELECT count(*) FROM metadata_cache(), statistics_cache(), list_files_cache();\n\\q\nSELECT 'too late';\n";
    let flags = [
        "-r",
        path,
        "-m",
        "1g",
        "--mem-pool-type",
        "fair",
        "-d",
        "2GB",
        "--top-memory-consumers",
        "0",
    ];
    let run = run_with(&[], &flags, input);
    for part in [
        "DataFusion CLI v",
        r#"[{"name":"kept","rows":1}]"#,
        r#""column_name":"column1""#,
        r#"[{"count(*)":0}]"#,
    ] {
        assert!(run.out.contains(part), "{part}: {}{}", run.out, run.err);
    }
    assert!(
        run.err.contains("a statement failed")
            && run.err.contains("'\\nonsense' is not a valid command")
            && !run.out.contains("too late")
    );
}

#[test]
fn falling_back_warns_unless_the_cpu_is_just_quicker() {
    let warning = |sql: &str| run_with(&[], &["--device", "host", "-c", sql], "").err;
    assert!(warning(UNSUPPORTED).contains("WARN") && warning(UNSUPPORTED).contains("blake3"));
    assert!(!warning(SUM).contains("WARN"));
}

#[test]
fn the_doctor_runs_a_kernel_or_says_what_to_mend() {
    let well = run_with(&[], &["--device", "host", "doctor"], "");
    assert!(well.succeeded && well.out.contains("gave the right answer"), "{}", well.out);
    let unwell = run_with(&[("CXX", "/no/such/compiler")], &["--device", "host", "doctor"], "");
    assert!(!unwell.succeeded && unwell.out.contains("Install g++"), "{}", unwell.out);
}

const LARGE: &str = "SET gpu.memory_limit = '2M'; SELECT count(*) AS n FROM (SELECT DISTINCT value * 7 FROM range(300000))";

#[test]
fn rows_go_on_to_disk_and_past_its_limit_the_error_names_the_options() {
    let run = commands(
        &["-m", "2m"],
        &format!("{LARGE}; SELECT peak_bytes <= 2097152 AS held FROM gpu_memory()"),
    );
    assert_eq!(run.out, "n\n300000\nheld\ntrue\n", "{}", run.err);
    assert_fails(
        commands(&["-m", "2m", "-d", "100k"], LARGE),
        "raise gpu.memory_limit, datafusion.runtime.memory_limit or",
    );
}

#[test]
fn an_interrupt_stops_a_query_and_removes_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let endless =
        "SET gpu.memory_limit = '1M'; SELECT value % 9973 FROM range(1000000000000) ORDER BY 1";
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-cuda-cli"));
    let mut child = command
        .env("TMPDIR", folder.path())
        .args(["--device", "host", "-q", "-m", "1m", "-c", endless])
        .spawn()
        .unwrap();
    let entries = || fs::read_dir(&folder).unwrap().flatten();
    let files = || entries().flat_map(|entry| fs::read_dir(entry.path())).flatten().flatten();
    while !files().any(|file| file.metadata().is_ok_and(|metadata| metadata.len() > 1 << 20)) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    interrupt(&child);
    assert_eq!((child.wait().unwrap().code(), entries().count()), (Some(1), 0));
}

#[test]
fn a_cached_table_makes_way_for_a_query_and_comes_back() {
    let resident = "SELECT resident FROM gpu_cached_tables()";
    let run = commands(
        &[],
        &format!(
            "CREATE TABLE t AS SELECT value * 100000 AS v FROM range(100000); SET gpu.memory_limit = '2M'; CACHE TABLE t; {resident}; \
         {LARGE}; {resident}; SELECT count(*) AS n FROM t WHERE v % 3 = 0; {resident}; \
         UNCACHE TABLE t; UNCACHE TABLE IF EXISTS u; SELECT held_bytes FROM gpu_memory()"
        ),
    );
    let values: Vec<_> = run.out.lines().skip(1).step_by(2).collect();
    assert_eq!(values, ["true", "300000", "false", "33334", "true", "0"], "{}", run.err);
}

#[test]
fn tpch_runs_strict_and_equals_stock() {
    for flags in [&[][..], &["--cached"], &["--in-memory", "--gpu-memory-limit", "1M"]] {
        let run = run_with(
            &[],
            &[&["--device", "host", "--strict", "tpch", "--scale", "0.02", "--runs", "1"], flags]
                .concat(),
            "",
        );
        assert!(run.succeeded, "{}{}", run.out, run.err);
        assert_eq!(run.out.matches("equals stock").count(), 22);
        assert_eq!(run.err.contains("not optimised"), cfg!(debug_assertions));
    }
}

#[test]
fn tpch_writes_a_profile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags =
        ["--device", "host", "--strict", "tpch", "--scale", "0.02", "--query", "6", "--profile"];
    let run = run_with(&[], &[&flags[..], &[file.path().to_str().unwrap()]].concat(), "");
    let table = fs::read_to_string(&file).unwrap();
    let row = table.lines().find(|line| line.starts_with("| 6 |")).expect(&run.err);
    let cells: Vec<_> = row.split('|').map(str::trim).collect();
    assert!((0..=100).contains(&cells[9].trim_end_matches('%').parse::<u32>().unwrap()), "{table}");
    assert!(cells[5..7].iter().all(|predicted| predicted.parse::<f64>().unwrap() > 0.0), "{table}");
    assert!(cells[11].contains("`aggregate_all") && table.contains("| All 1 |"), "{table}");
}

#[test]
fn the_host_device_keeps_to_half_of_datafusions_pool() {
    let sql = "SELECT count(*) FROM (SELECT value * 7 % 999983 FROM range(999983) GROUP BY 1); \
               SET gpu.enabled = false; SELECT peak_bytes > 16 * 1048576 AS is_over FROM gpu_memory()";
    for (flags, is_over) in [
        (&["-m", "32m"][..], false),
        (&[], true),
        (&["-m", "32m", "--gpu-memory-limit", "1G"], true),
    ] {
        let run = commands(flags, sql);
        assert!(
            run.out.contains("999983\n") && run.out.ends_with(&format!("{is_over}\n")),
            "{}{}",
            run.out,
            run.err
        );
    }
}

#[test]
#[ignore = "needs the simulator"]
fn an_unfit_machine_is_told_what_to_install() {
    assert_fails(sum_on("cuda", &[("CUDA_SIM_DEVICES", "0")]), "sees 0 GPUs");
    assert_fails(sum_on("cuda", &[("CUDA_SIM_CAPABILITY", "61")]), "7.0 (Volta) or newer");
    assert_fails(sum_on("cuda", &[("CUDA_SIM_DRIVER_VERSION", "11080")]), "install version 525");
    assert_fails(
        sum_on("cuda", &[("DATAFUSION_CUDA_NVRTC", "/nowhere")]),
        "pip install nvidia-cuda-nvrtc-cu12",
    );

    let newest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/install-nvrtc"))
        .arg("13.0")
        .output()
        .unwrap();
    let newest = ("DATAFUSION_CUDA_NVRTC", str::from_utf8(&newest.stdout).unwrap().trim());
    assert_fails(
        sum_on("cuda", &[newest, ("CUDA_SIM_DRIVER_VERSION", "12040")]),
        "the driver supports CUDA 12 only",
    );
    assert_fails(
        sum_on("cuda", &[newest, ("CUDA_SIM_CAPABILITY", "70")]),
        "no longer supports compute capability 7.0",
    );

    let fallback = sum_on("auto", &[("CUDA_SIM_DEVICES", "0")]);
    assert!(
        fallback.out == SUM_CSV
            && fallback.err.contains("Device: host")
            && fallback.err.contains("sees 0 GPUs")
    );
}

#[test]
#[ignore = "needs the simulator"]
fn a_full_device_does_no_harm_and_a_failing_one_is_an_error_that_the_session_survives() {
    assert_eq!(sum_on("cuda", &[("CUDA_SIM_MEMORY", "10000")]).out, SUM_CSV);
    for fault in ["copy:1", "launch:1"] {
        let run = run_with(
            &[("CUDA_SIM_FAIL", fault)],
            &["--device", "cuda", "--strict", "-q", "--format", "csv"],
            &format!("{SUM};\n{SUM};\n"),
        );
        assert!(
            run.err.contains("the CUDA driver failed") && run.out.matches(SUM_CSV).count() == 1,
            "{}{}",
            run.out,
            run.err
        );
    }
}

#[test]
#[ignore = "needs the simulator"]
fn after_a_lost_context_queries_run_on_the_cpu_and_say_so() {
    let sql = format!("SET gpu.min_rows = 0; {SUM}; {SUM}; SET gpu.strict = true; {SUM}");
    let run =
        run_with(&[("CUDA_SIM_FAIL", "context:1")], &["-q", "--format", "csv", "-c", &sql], "");
    assert_eq!(run.out, SUM_CSV.repeat(2), "{}", run.err);
    for part in ["again on the CPU", "device-lost", "Error: "] {
        assert!(
            run.err.lines().any(|line| line.contains(part))
                && run.err.contains("restart the process"),
            "{}",
            run.err
        );
    }
}

#[test]
#[ignore = "needs the simulator"]
fn a_query_on_a_cached_table_runs_again_on_its_original() {
    let setup = "CREATE TABLE t(s VARCHAR) AS VALUES ('b'), ('a'), ('b'); \
                 CREATE VIEW v AS SELECT * FROM t; CACHE TABLE t; CACHE TABLE v; \
                 SET gpu.cold_start = 'wait'; SET gpu.min_rows = 0";
    let report = tempfile::NamedTempFile::new().unwrap();
    run_with(&[("CUDA_SIM_REPORT", report.path().to_str().unwrap())], &["-c", setup], "");
    let report = fs::read_to_string(&report).unwrap();
    let launches = report.lines().find_map(|line| line.strip_prefix("launches\t")).unwrap();
    let first_of_query = format!("context:{}", launches.parse::<usize>().unwrap() + 1);
    for (query, answer, islands) in [
        ("SELECT s, count(*) AS n FROM t GROUP BY s ORDER BY s", "s,n\na,1\nb,2\n", 1),
        ("SELECT count(*) AS n FROM t JOIN v USING (s)", "n\n5\n", 1),
        // The CPU computes the digest, between a filter and an aggregate on the device.
        ("SELECT count(encode(digest(s, 'blake3'), 'hex')) AS n FROM v WHERE s > 'a'", "n\n2\n", 2),
    ] {
        let sql = format!("{setup}; {query}; {query}");
        let run = run_with(
            &[("CUDA_SIM_FAIL", &first_of_query)],
            &["-q", "--format", "csv", "-c", &sql],
            "",
        );
        assert!(run.out.ends_with(&answer.repeat(2)), "{}{}", run.out, run.err);
        assert_eq!(run.err.matches("again on the CPU").count(), islands, "{}", run.err);
    }
}

#[test]
#[ignore = "needs the simulator"]
fn the_doctor_lists_every_fault_of_a_gpu() {
    let well = run_with(&[], &["doctor"], "");
    assert!(well.succeeded && well.out.matches("  ok ").count() == 10, "{}", well.out);
    assert!(well.out.contains("rates") && well.out.contains("link"), "{}", well.out);
    let unwell = run_with(
        &[("CUDA_SIM_CAPABILITY", "61"), ("DATAFUSION_CUDA_NVRTC", "/nowhere")],
        &["doctor"],
        "",
    );
    assert!(
        !unwell.succeeded && unwell.out.contains("Volta") && unwell.out.contains("pip install"),
        "{}",
        unwell.out
    );
}

#[test]
#[ignore = "needs the simulator"]
fn a_filter_a_projection_a_probe_and_an_aggregate_are_one_kernel() {
    let report = tempfile::NamedTempFile::new().unwrap();
    let sql = "SET gpu.cold_start = 'wait'; SELECT sum(b.value * a.value) FROM range(10) a JOIN range(50000) b ON a.value = b.value % 100 WHERE b.value % 2 = 1";
    let run = run_with(
        &[("CUDA_SIM_REPORT", report.path().to_str().unwrap())],
        &["--device", "cuda", "--strict", "-c", sql],
        "",
    );
    assert!(run.succeeded, "{}", run.err);
    let report = fs::read_to_string(&report).unwrap();
    let count =
        |name: &str| report.lines().find_map(|line| line.strip_prefix(name)?.split('\t').nth(1));
    // The other launches build the join's table. No rows are collected.
    assert_eq!(
        (count("aggregate_all_kernel"), count("collect_kernel")),
        (Some("1"), None),
        "{report}"
    );
    assert_eq!(count("upload_pageable_bytes"), Some("0"));
}
