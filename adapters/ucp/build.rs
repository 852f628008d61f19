fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/libucs.c");
    cc::Build::new().file("src/libucs.c").flag("-fvisibility=hidden").compile("tagwire_libucs");
    // Open MPI unloads the components that link it, while a helper thread may still run.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libucp.so.0,-z,nodelete");
    // It is preloaded, and must not stand in for libtagwire.so.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
}
