#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| lineheat::fuzzing::import(data));
