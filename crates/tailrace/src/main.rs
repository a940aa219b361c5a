fn main() -> std::process::ExitCode {
    tailrace::main()
}
