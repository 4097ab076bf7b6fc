//! The program as people run it. The ignored tests need the simulator: `scripts/test` runs them.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

const SUM: &str = "SELECT sum(value * 2) AS total FROM range(50000) WHERE value % 2 = 1";
const SUM_CSV: &str = "total\n1250000000\n";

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
    assert_fails(
        run_with(&[], &["--strict", "-c", "SELECT abs(value) FROM range(3)"], ""),
        "the function abs",
    );
    assert_fails(run_with(&[], &["-f", "missing.sql"], ""), "cannot open missing.sql");
    assert_fails(run_with(&[], &["tpch", "--query", "23"], ""), "1..=22");
    assert_fails(sum_on("abacus", &[]), "auto, cuda, cuda:N or host");
    assert_fails(sum_on("cuda:99", &[]), "NVIDIA driver");
    assert_fails(sum_on("host", &[("CXX", "/no/such/compiler")]), "Install g++ or clang++");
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
    assert!(again.succeeded && !again.err.contains("compiled"), "{}", again.err);

    fs::read_dir(&cache)
        .unwrap()
        .for_each(|entry| fs::write(entry.unwrap().path(), [7; 100]).unwrap());
    let rebuilt = sum_on("host", &environment);
    assert!(rebuilt.out == SUM_CSV && rebuilt.err.contains("compiled aggregate_all"));
}

#[test]
fn tpch_runs_strict_and_equals_stock() {
    let run = run_with(
        &[],
        &["--device", "host", "--strict", "tpch", "--scale", "0.02", "--runs", "1"],
        "",
    );
    assert!(run.succeeded, "{}{}", run.out, run.err);
    assert_eq!(run.out.matches("equals stock").count(), 22);
    assert_eq!(run.err.contains("not optimised"), cfg!(debug_assertions));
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
fn a_failing_or_full_device_is_an_error_that_the_session_survives() {
    assert_fails(sum_on("cuda", &[("CUDA_SIM_MEMORY", "10000")]), "out of device memory");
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
fn a_filter_a_projection_a_probe_and_an_aggregate_are_one_kernel() {
    let report = tempfile::NamedTempFile::new().unwrap();
    let sql = "SELECT sum(b.value * a.value) FROM range(10) a JOIN range(50000) b ON a.value = b.value % 100 WHERE b.value % 2 = 1";
    let run = run_with(
        &[("CUDA_SIM_REPORT", report.path().to_str().unwrap())],
        &["--device", "cuda", "--strict", "-c", sql],
        "",
    );
    assert!(run.succeeded, "{}", run.err);
    let report = fs::read_to_string(&report).unwrap();
    let count =
        |name: &str| report.lines().find_map(|line| line.strip_prefix(name)?.split('\t').nth(1));
    // One launch finds the build side's key range, and one does the rest. No rows are collected.
    assert_eq!(
        (count("aggregate_all_kernel"), count("collect_kernel")),
        (Some("2"), None),
        "{report}"
    );
    assert_eq!(count("upload_pageable_bytes"), Some("0"));
}
