//! Tailrace with its fault points compiled in.

fn main() -> std::process::ExitCode {
    tailrace::main()
}
