//! A scheduler and executors, as processes on loopback.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_datafusion-cuda-ballista");

pub struct Server {
    process: Child,
    pub folder: TempDir,
    pub port: u16,
}

fn free_ports() -> [u16; 3] {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap().port())
}

pub async fn wait_until(what: &str, has_happened: impl Fn() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Server {
    async fn start(mut command: Command, port: u16, folder: TempDir) -> Self {
        let log = File::create(folder.path().join("log")).unwrap();
        command
            .arg(format!("--bind-port={port}"))
            .env("RUST_LOG", "info,datafusion_cuda_ballista=debug");
        let server = Self { process: command.stderr(log).spawn().unwrap(), folder, port };
        wait_until("a server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        server
    }

    pub async fn scheduler() -> Self {
        let mut command = Command::new(PROGRAM);
        command.args([
            "scheduler",
            "--executor-timeout-seconds=15",
            "--expire-dead-executor-interval-seconds=1",
        ]);
        Self::start(command, free_ports()[0], TempDir::new().unwrap()).await
    }

    /// `cuda` is the simulator.
    pub async fn executor(&self, device: &str) -> Self {
        let simulate = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/simulate");
        let mut command = Command::new(if device == "cuda" { &simulate } else { Path::new("env") });
        let ([port, grpc, health], folder) = (free_ports(), TempDir::new().unwrap());
        command
            .args([
                PROGRAM,
                "executor",
                "--device",
                device,
                "--vcores=2",
                "--executor-heartbeat-interval-seconds=1",
            ])
            .args([format!("--scheduler-port={}", self.port), format!("--bind-grpc-port={grpc}")])
            .args([format!("--bind-health-port={health}"), format!("--id={device}-{port}")])
            .arg("--work-dir")
            .arg(folder.path());
        let executor = Self::start(command, port, folder).await;
        wait_until("an executor has joined", || self.log().contains(&format!("{device}-{port}")))
            .await;
        executor
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// How many of its tasks have run something on the device.
    pub fn device_tasks(&self) -> usize {
        let log = self.log();
        assert!(!log.contains("again on the CPU"));
        log.matches("operators on the device").count() - log.matches("ran 0 operators").count()
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
