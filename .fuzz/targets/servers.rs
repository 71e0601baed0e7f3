#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| debuginfod_client::fuzzing::config(data));
