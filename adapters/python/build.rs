fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The module must not stand in for libtagwire.so.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
}
