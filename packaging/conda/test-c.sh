#!/usr/bin/env bash
# Builds C programs on the installed package, and checks what its binaries need.
set -euxo pipefail

pkg-config --cflags --libs tagwire | xargs "$CC" examples/tagged.c -o tagged -Wl,-rpath,"$PREFIX/lib"
./tagged | grep -x 'tag 3: 42'

cmake -S tests/install -B cmake -DCMAKE_PREFIX_PATH="$PREFIX"
cmake --build cmake
[[ $(cmake/shared) == "$PKG_VERSION" && $(cmake/static) == "$PKG_VERSION" ]]

find "$PREFIX"/{bin/tagwire,lib/libtagwire.so.*,lib/tagwire} -type f \
    -exec "$READELF" --wide --dynamic --version-info {} + >needs
[[ $({ grep -o 'GLIBC_[0-9.]*' needs && echo GLIBC_2.28; } | sort -V | tail -n 1) == GLIBC_2.28 ]]
[[ ! $(sed -En '/NEEDED.*(cuda|numa)/p' needs) ]]

# Only a host with an adapter loads the plugin.
ldd -r "$PREFIX/lib/tagwire/libtagwire-verbs.so" &>plugin
grep "libibverbs.* => $PREFIX/" plugin
[[ ! $(sed -En '/not found|undefined/p' plugin) ]]
