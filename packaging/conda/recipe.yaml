# `make conda` builds this. The package has no Open MPI components, since conda-forge has no package
# of the internal headers that they need. Open MPI and MPICH both get libucp.
package:
  name: tagwire
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    file: build.sh

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('rust') }}
    - ${{ stdlib('c') }}
    - make
    # These make the verbs plugin's bindings.
    - clang ${{ clang_version }}.*
    - libclang ${{ clang_version }}.*
    - cmake
    - pkg-config
    - python
  host:
    - libnl
    - rdma-core
  ignore_run_exports:
    from_package:
      - libnl
  run_exports:
    - ${{ pin_subpackage('tagwire', upper_bound='x') }}

tests:
  - package_contents:
      files:
        - bin/tagwire
        - include/tagwire.h
        - lib/cmake/Tagwire/TagwireConfig.cmake
        - lib/libtagwire.a
        - lib/libtagwire.so
        - lib/pkgconfig/tagwire.pc
        - lib/tagwire/libtagwire-verbs.so
        - lib/tagwire/openmpi/mca_if_tagwire.so
        - lib/tagwire/ucx/libtagwire-preload.so
        - lib/tagwire/ucx/libucp.so.0
        - share/man/man1/tagwire.1

  # With the package's own dependencies alone.
  - script:
      - tagwire info | grep 'shm .* usable$'
      - test ! -e "$PREFIX/lib/libucp.so.0"
      - test -z "$(ls "$PREFIX/conda-meta" | grep -E 'cuda|numa')"

  - script: bash packaging/conda/test-c.sh
    files:
      source:
        - examples/tagged.c
        - packaging/conda/test-c.sh
        - tests/install/CMakeLists.txt
        - tests/install/version.c
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - cmake
        - make
        - pkg-config

  - script: bash packaging/conda/test-mpi.sh --allow-run-as-root --oversubscribe
    files:
      source:
        - examples/mpi_pingpong.c
        - packaging/conda/test-mpi.sh
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - openmpi 5.*

  - script: bash packaging/conda/test-mpi.sh -iface lo
    files:
      source:
        - examples/mpi_pingpong.c
        - packaging/conda/test-mpi.sh
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - mpich 5.*

about:
  summary: Communication library for MPI
  description: |
    Tagwire carries tagged messages, puts, gets and atomics over shared memory, TCP, InfiniBand
    and RoCE. Programs built on Open MPI, MPICH or UCX run on it unchanged under `tagwire run`,
    and C and C++ programs can use it directly.
  license: Apache-2.0 OR MIT
  license_file:
    - LICENSE-APACHE
    - LICENSE-MIT
