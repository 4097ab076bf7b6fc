fn main() -> std::process::ExitCode {
    datafusion_cuda_cli::main(std::env::args_os())
}
