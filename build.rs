fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Cargo would pass an argument for cdylibs on to libucp as well.
    println!("cargo::rustc-link-arg=-Wl,-soname,libtagwire.so.0");
}
