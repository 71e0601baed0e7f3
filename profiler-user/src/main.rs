fn main() -> std::process::ExitCode {
    lineheat::main()
}
