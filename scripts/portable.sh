#!/usr/bin/env bash
# Sourced, in the top folder, by the scripts that build binaries for other machines. It builds the
# tree $work/stage against glibc 2.28, and leaves Cargo set to link against that too. The tree has
# both plugins, and the components for each series of Open MPI.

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

# Usage: build TARGET [VARIABLE=VALUE...]
build() {
    make STAGE=build/dist/work/stage LOADER_BUILD=build/dist/work/loader CC=build/dist/work/cc "$@"
}

# make would go on without the plugins.
scripts/check-verbs
scripts/check-ofi
build all MPICC=none

# MPICC's Open MPI serves for its own series, and conda-forge's for the other.
for series in 4.1 5.0; do
    variables=()
    if [[ $("$MPICC" --showme:version 2>/dev/null) != *"Open MPI $series."* ]]; then
        prefix=$(scripts/conda-open-mpi $series)
        headers=$(scripts/ompi-headers $series)
        variables=("MPICC=$prefix/bin/mpicc" OMPI_SOURCE= "OMPI_HEADERS=$headers")
    fi
    build components PML_BUILD=build/dist/work/openmpi-$series "${variables[@]}"
done
