# shellcheck shell=sh
# The functions that a task's `build` commands can call. They run in the project's directory.
# PROJECT is the project's name, and DRIVER is the path of the task's driver if it has one.

# Builds one target into build/. Further arguments go to CMake's configuration step.
cmake_target() {
    target=$1
    shift
    cmake -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo "$@"
    cmake --build build --target "$target"
}

# Builds ./driver from the driver and the sources that the arguments name.
cpp_driver() {
    cp "$DRIVER" driver.cpp
    c++ -O2 -g -DNDEBUG -o driver driver.cpp "$@"
}

# Builds the programs of a crate into target/release/.
cargo_release() {
    CARGO_PROFILE_RELEASE_DEBUG=true RUSTFLAGS=--cap-lints=allow \
        cargo build --release --target-dir=target "$@"
}

# Builds target/release/driver, in a package that depends on the crate. Unlike an example, such a
# package needs none of the crate's development dependencies. The argument is a feature to turn on.
rust_driver() {
    mkdir -p driver/src
    cp "$DRIVER" driver/src/main.rs
    cat >driver/Cargo.toml <<END
[workspace]

[package]
name = "driver"
edition = "2021"

[dependencies]
$PROJECT = { path = ".." }
END
    cargo_release --manifest-path=driver/Cargo.toml ${1:+"--features=$PROJECT/$1"}
}

# Builds ./driver as a command of the module, without downloading any other module.
go_driver() {
    mkdir -p cmd/driver
    cp "$DRIVER" cmd/driver/main.go
    GOPROXY=off go vet ./cmd/driver
    GOPROXY=off go build -o driver ./cmd/driver
}
