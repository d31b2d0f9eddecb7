//! The `lego-interp` program.

fn main() -> std::process::ExitCode {
    lego_interp::cli::main()
}
