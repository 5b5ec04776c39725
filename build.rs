//! Has the linker send RocksDB's checksums to `src/native/rocksdb_crc.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=_ZN7rocksdb6crc32c6ExtendEjPKcm");
}
