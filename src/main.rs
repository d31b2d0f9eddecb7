//! The `lego-interp` program.

fn main() -> std::process::ExitCode {
    data::allocator::keep_freed_memory();
    lego_interp::cli::main()
}
