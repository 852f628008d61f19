# `make conda` builds this. conda-forge has no package of the internal headers that the Open MPI
# components need, so scripts/conda-package fetches them, and names them in the variables below.
package:
  name: tagwire
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    file: build.sh
    env:
      CARGO_PROFILE_RELEASE_OPT_LEVEL: ${{ env.get("CARGO_PROFILE_RELEASE_OPT_LEVEL", default="3") }}
      OMPI4_PREFIX: ${{ env.get("OMPI4_PREFIX") }}
      OMPI4_HEADERS: ${{ env.get("OMPI4_HEADERS") }}
      OMPI5_PREFIX: ${{ env.get("OMPI5_PREFIX") }}
      OMPI5_HEADERS: ${{ env.get("OMPI5_HEADERS") }}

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
    - libfabric 1.22.*
    - libnl
    - rdma-core
  run:
    # libfabric 2 keeps the ABI of 1. A limit to 1 would hold Open MPI below 5.0.7, which no component fits.
    - libfabric >=1.22
  ignore_run_exports:
    from_package:
      - libfabric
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
        - lib/tagwire/libtagwire-ofi.so
        - lib/tagwire/libtagwire-verbs.so
        - lib/tagwire/openmpi-4.1/mca_pml_tagwire.so
        - lib/tagwire/openmpi-5.0/mca_pml_tagwire.so
        - lib/tagwire/openmpi/mca_if_tagwire.so
        - lib/tagwire/ucx/libtagwire-preload.so
        - lib/tagwire/ucx/libtagwire-report.so
        - lib/tagwire/ucx/libucp.so.0
        - share/man/man1/tagwire.1

  # With the package's own dependencies alone.
  - script:
      - tagwire info | grep 'shm .* usable$'
      - TAGWIRE_TRANSPORTS=ofi TAGWIRE_DEVICES=lo FI_PROVIDER=tcp FI_TCP_IFACE=lo tagwire info | grep 'ofi .* usable$'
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

  - script: bash packaging/conda/test-open-mpi.sh
    files:
      source:
        - examples/mpi_pingpong.c
        - mpi-tests/*.h
        - mpi-tests/collectives.c
        - mpi-tests/rma_locks.c
        - packaging/conda/test-open-mpi.sh
        - tests/support/*.h
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - openmpi 4.1.*

  - script: bash packaging/conda/test-open-mpi.sh
    files:
      source:
        - examples/mpi_pingpong.c
        - mpi-tests/*.h
        - mpi-tests/collectives.c
        - mpi-tests/rma_locks.c
        - packaging/conda/test-open-mpi.sh
        - tests/support/*.h
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - openmpi 5.0.*

  - script: bash packaging/conda/test-mpich.sh
    files:
      source:
        - examples/mpi_pingpong.c
        - packaging/conda/test-mpich.sh
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - mpich 5.*

about:
  summary: Communication library for MPI
  description: |
    Tagwire carries tagged messages, puts, gets and atomics over shared memory, TCP, InfiniBand,
    RoCE and libfabric. Programs built on Open MPI, MPICH or UCX run on it unchanged under
    `tagwire run`, and C and C++ programs can use it directly.
  license: Apache-2.0 OR MIT
  license_file:
    - LICENSE-APACHE
    - LICENSE-MIT
