//! Replays the committed corpus through the fuzzer, built with no instrumentation.

use std::path::Path;
use std::process::Command;

#[test]
fn every_seed_is_understood_and_no_old_fault_is_back() {
    let scratch = tempfile::tempdir().unwrap();
    for target in Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus").read_dir().unwrap().flatten() {
        let inputs = target.path().read_dir().unwrap().flatten();
        let (faults, seeds): (Vec<_>, Vec<_>) =
            inputs.partition(|input| input.file_name().to_string_lossy().starts_with("fault-"));
        assert!(!seeds.is_empty(), "{target:?} has no seed");
        // With no input to replay it would start to fuzz.
        for (inputs, are_seeds) in [(seeds, true), (faults, false)].into_iter().filter(|(inputs, _)| !inputs.is_empty())
        {
            let mut fuzz = Command::new(env!("CARGO_BIN_EXE_fuzz"));
            fuzz.env_clear().env("FUZZ_TARGET", target.file_name()).env("TMPDIR", scratch.path());
            fuzz.envs(are_seeds.then_some(("FUZZ_MUST_UNDERSTAND", "1"))).current_dir(scratch.path());
            let ended = fuzz.arg("-timeout=180").args(inputs.iter().map(|input| input.path())).output().unwrap();
            assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        }
    }
}
