//! The `lineheat` program. Its code is in the library, which the fuzz targets use too.

fn main() -> std::process::ExitCode {
    lineheat::main()
}
