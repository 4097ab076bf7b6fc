//! A compiler of the host device must not outlive its process, however that ends.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs, io};

use datafusion_cuda_kernels::{Device, DeviceId, LibraryPart, library};

/// Its child stands for `cc1plus`. Both hold a named pipe open for as long as they live.
const COMPILER: &str = r#"#!/bin/sh
[ "$1" = --version ] && exit
exec 3> "$0.pipe"
sleep 100 &
echo started >&3
wait
echo finished >&3
"#;

const CHILD: &str = "EXIT_TEST_CHILD";

/// Runs this test again in a process that starts the compiler, and exits when its input is closed.
fn start_child(folder: &Path) -> Child {
    let compiler = folder.join("compiler");
    fs::write(&compiler, COMPILER).unwrap();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    assert!(Command::new("mkfifo").arg(folder.join("compiler.pipe")).status().unwrap().success());
    let mut child = Command::new(env::current_exe().unwrap());
    child.env(CHILD, "").env("CXX", compiler).env("TMPDIR", folder);
    child.env("DATAFUSION_CUDA_CACHE", folder.join("cache"));
    child.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
}

#[test]
fn a_compiler_ends_with_its_process() {
    if env::var_os(CHILD).is_some() {
        let kernels = library(Device::open(DeviceId::Host).unwrap(), &[LibraryPart::Core]);
        kernels.start();
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    for is_killed in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut child = start_child(folder.path());
        let pipe = fs::File::open(folder.path().join("compiler.pipe")).unwrap();
        let mut lines = BufReader::new(pipe).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "started");
        if is_killed {
            child.kill().unwrap();
        }
        assert_eq!(child.wait().unwrap().success(), !is_killed);
        // The pipe ends once no compiler is left.
        assert!(lines.all(|line| line == "started"));
    }
}
