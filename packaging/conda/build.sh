#!/usr/bin/env bash
# The recipe's build.
set -euo pipefail

if ! grep -qxF "version = \"$PKG_VERSION\"" Cargo.toml; then
    echo "The version in recipe.yaml, $PKG_VERSION, is not the one in Cargo.toml." >&2
    exit 1
fi

# With a target named, Cargo would build where the Makefile does not look.
unset CARGO_BUILD_TARGET OMPI_SOURCE
export LIBCLANG_PATH=$BUILD_PREFIX/lib CARGO_PROFILE_RELEASE_DEBUG=false
export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=$CONDA_BUILD_SYSROOT -isystem $PREFIX/include"
export CARGO_BUILD_RUSTFLAGS="${CARGO_BUILD_RUSTFLAGS-} -L native=$PREFIX/lib"

# make would go on without the plugins.
scripts/check-verbs
scripts/check-ofi
make -j "$CPU_COUNT" install PREFIX="$PREFIX" MPICC="$OMPI4_PREFIX/bin/mpicc" OMPI_HEADERS="$OMPI4_HEADERS"
make -j "$CPU_COUNT" install PREFIX="$PREFIX" MPICC="$OMPI5_PREFIX/bin/mpicc" OMPI_HEADERS="$OMPI5_HEADERS"
find "$PREFIX"/{bin/tagwire,lib/libtagwire.*,lib/tagwire} -type f -exec "$STRIP" --strip-debug {} +
