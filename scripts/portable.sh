#!/usr/bin/env bash
# Sourced, in the top folder, by the scripts that build binaries for other machines. It builds the
# tree $work/stage against glibc 2.28, and leaves Cargo set to link against that too.

work=$PWD/build/dist/work
multiarch=$(cc -print-multiarch)
mkdir -p "$work"

# The compiler would find this system's C library first. The libraries of Open MPI, verbs and
# libfabric need that one, and are not what is being built.
root=$(scripts/old-glibc)
printf '#!/usr/bin/env bash\nexec cc %s"$@"\n' "$(printf '%q ' "--sysroot=$root" "-B$root/usr/lib64" \
    "-L$root"/{usr/,}lib64 -idirafter/usr/include{,"/$multiarch"} "-L/usr/lib/$multiarch" \
    -Wl,--allow-shlib-undefined)" >"$work/cc"
chmod +x "$work/cc"
triple=$(rustc --print host-tuple | tr a-z- A-Z_)
export "CARGO_TARGET_${triple}_LINKER=$work/cc" CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/dist
# Cargo's build scripts run in other folders, so they cannot use the relative CC that make gets.
export "CC_${triple,,}=$work/cc"

# Usage: build_components FOLDER [VARIABLE=VALUE...]
build_components() {
    make components STAGE=build/dist/work/stage PML_BUILD="build/dist/work/$1" \
        LOADER_BUILD=build/dist/work/loader CC=build/dist/work/cc "${@:2}"
}

make all STAGE=build/dist/work/stage
# That built the libfabric plugin for this system's C library, so it is replaced.
rm -f "$work/stage/lib/tagwire/libtagwire-ofi.so"
make ofi STAGE=build/dist/work/stage LOADER_BUILD=build/dist/work/loader CC=build/dist/work/cc
build_components openmpi
