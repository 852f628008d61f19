# make             build, and stage an install tree in build/stage
# make run         install what is missing, build, and run an MPI example on Tagwire
# make check       build, and run a minute of the tests; it installs nothing
# make test        install what is missing, build, and run the tests; SUITES="rust mpi c ucp" picks
#                  some, JOBS=4 runs four at a time, and -j2 runs Cargo's beside the others
# make test-mpi    run all the MPI tests; make test leaves out some on five ranks
# make test-guest  run all the tests that need an emulated guest; make test runs a few
# make test-ompi5  install conda-forge's Open MPI 5, build for it, and run the MPI tests on it;
#                  test libucp against its UCX, and run jobs of conda-forge's and PyPI's other MPIs
# make test-report install Chromium, Fortran and mpi4py, and run all the tests of `tagwire run --report`
# make test-slurm  install Slurm, start it on loopback, and run a job under srun; needs root
# make test-fresh  run `make run` and `make test` in throw-away roots of Debian 12 and 13; needs root;
#                  RELEASES=13 picks one, and 13-user or 13-root also who runs them
# make soak        the long runs of docs/internals/testing.md; PARTS="fuzz asan" picks some
# make install     copy the tree to PREFIX and LIBDIR, below DESTDIR, with the components for the
#                  Open MPI that MPICC names; OMPI_SOURCE names its configured source tree, if it
#                  has no internal headers; MPICC=none, here or for make, leaves them out
# make dist        build an archive, a Debian package and a source archive in build/dist; every
#                  binary package has the components for Open MPI 4.1 and 5.0, and both plugins
# make test-dist   try those, and a clone, as a new user would
# make wheel       build a wheel for Python in build/dist
# make test-wheel  try that, with NumPy, Dask, UCXX and NIXL from PyPI, and pip install of a clone
# make conda       build and test a conda package in build/dist/conda
# make lint        check format, warnings, types and that the header is current
# make format      format the Rust, the C and the tests' Python
# make check-oldest-rust
#                  check the code with the oldest Rust that Cargo.toml names; needs micromamba
# make header      regenerate include/tagwire.h
# make conformance run outside MPI test suites, UCXX and NIXL on Tagwire
# make check-ptx   have NVIDIA's assembler check the GPU kernels
# make gpu-check   build a folder that tests and times CUDA support on a real GPU, and run it;
#                  then run the MPI tests of device buffers on that GPU
# make bench       time Tagwire beside other MPI libraries; GROUPS="small large" picks groups,
#                  and GROUPS="--ompi 5" puts Tagwire in Open MPI 5; GROUPS="--ucx ompi5" times libucp
# make bench-apps  time LAMMPS, PETSc and FFTW beside other MPI libraries, on two ranks and on eight;
#                  GROUPS=--report times them with and without `tagwire run --report` instead
# make bench-python
#                  time the wheel beside asyncio, UCXX and Dask's tcp://, and NIXL beside its own UCX
# make plot        draw latency and bandwidth by size, beside the peers, in docs/speed.svg
# make microbench  time the matcher, the ring and packing
# make clean       remove all that was built

PREFIX ?= /usr/local
# Debian gives the plain names to whichever MPI it prefers.
OMPI_SUFFIX := $(if $(shell mpicc --showme:version 2>/dev/null),,.openmpi)
OMPI_BIN := $(if $(OMPI_SOURCE),$(shell sed -n 's|^prefix = \(.*\)|\1/bin|p' '$(OMPI_SOURCE)/Makefile'))
MPICC ?= $(if $(OMPI_BIN),$(OMPI_BIN)/mpicc,mpicc$(OMPI_SUFFIX))
MPIRUN ?= $(if $(OMPI_BIN),$(OMPI_BIN)/mpirun,mpirun$(OMPI_SUFFIX))
CARGO_TARGET_DIR ?= target
PEERS ?= $(HOME)/.cache/mpi-peers
export PREFIX LIBDIR DESTDIR MPICC MPIRUN OMPI_SOURCE OMPI_HEADERS PEERS

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
# Some drivers call make themselves, and get no share of this one's jobs.
WITH_STAGE = MAKEFLAGS= PATH="$$PWD/$(STAGE)/bin:$$PATH"
WITH_TOOLS := PATH="$$PWD/build/tools/bin:$$PATH"

OMPI5 := $(PEERS)/ompi5/bin
# conda-forge's wrapper would call the compiler that built it.
WITH_OMPI5 := MPICC=$(OMPI5)/mpicc MPIRUN=$(OMPI5)/mpirun OMPI_CC='$(CC)'

# docs/internals/testing.md says how to pick single tests. PYTEST_ADDOPTS gives pytest more options.
JOBS ?= auto
PYTEST = pytest --tree='$(STAGE)'
PYTEST_IN_PARALLEL = $(PYTEST) --numprocesses=$(JOBS) --maxprocesses=16 --dist=loadgroup
# A suite is rust, mpi or a folder of tests/.
SUITES := rust mpi $(sort $(patsubst tests/%/,%,$(dir $(wildcard tests/*/test_*.py))))
SUITE_FOLDERS = $(patsubst tests/mpi,mpi-tests,$(addprefix tests/,$(filter-out rust,$(SUITES))))
REPORT_TOOLS := chromium chromium-driver python3-selenium fonts-dejavu-core gfortran python3-mpi4py

MAKEFLAGS += --no-print-directory
.SUFFIXES:
.DELETE_ON_ERROR:
.PHONY: ompi5 run check test test-mpi test-guest test-ompi5 test-slurm test-fresh test-dist soak install \
        dist wheel test-wheel conda lint format check-oldest-rust header conformance check-ptx gpu-check bench bench-apps bench-python plot \
        microbench clean run-example install-tree archives test-rust test-pytest gpu-check-mpi

include build.mk

# make asks for the compiler's and the MPI's versions as it reads build.mk, before any set-up has
# installed them. So a target that has a set-up leaves whatever depends on them to a second make,
# as does install, which may follow one in the same command.
setup-%: always
	@scripts/setup $*

.PHONY: always
always:

run: setup-build
	@$(MAKE) run-example

# Open MPI 5 ignores the variable, and would refuse the same as an option.
run-example: all $(PML_BUILD)/mpi_pingpong
	OMPI_MCA_oob_tcp_if_include=lo $(STAGE)/bin/tagwire run $(MPIRUN) --allow-run-as-root \
	    --oversubscribe -n 2 $(PML_BUILD)/mpi_pingpong

check:
	@command -v pytest >/dev/null || { echo "pytest is missing: run make setup-pytest" >&2; exit 1; }
	@$(MAKE) all
	$(PYTEST) -m quick

test: setup-test $(if $(filter guest mpi,$(SUITES)),setup-guest)
	@$(MAKE) all
	@$(MAKE) --keep-going --output-sync=target $(if $(filter rust,$(SUITES)),test-rust) \
	    $(if $(SUITE_FOLDERS),test-pytest)

test-rust:
	MAKEFLAGS= cargo test --locked --workspace

test-pytest:
	$(PYTEST_IN_PARALLEL) $(SUITE_FOLDERS)

test-fresh: setup-pytest
	pytest -m fresh --releases='$(RELEASES)'

.PHONY: test-report
test-report: setup-test
	@dpkg -s $(REPORT_TOOLS) >/dev/null 2>&1 || scripts/apt-install $(REPORT_TOOLS)
	@$(MAKE) all
	$(PYTEST) -m '' tests/report

test-slurm: setup-slurm
	@$(MAKE) all
	$(PYTEST) -m slurm

test-mpi: setup-test
	@$(MAKE) all
	$(PYTEST_IN_PARALLEL) -m 'not guest' mpi-tests

test-guest: setup-guest
	@$(MAKE) all
	$(PYTEST) -m guest

# Stages the components for conda-forge's Open MPI 5 beside the others.
ompi5: setup-build
	@bench/install-peers
	@headers=$$(scripts/ompi5-headers) && \
	    $(MAKE) components $(WITH_OMPI5) OMPI_SOURCE= OMPI_HEADERS="$$headers"

test-ompi5: setup-test setup-peers
	@$(MAKE) all
	@$(MAKE) ompi5
	$(PYTEST_IN_PARALLEL) -m peers --peers='$(PEERS)'
	$(WITH_OMPI5) $(PYTEST_IN_PARALLEL) -m 'not guest' mpi-tests
	UCX_INCLUDES=$(PEERS)/ompi5/include cargo test --locked --workspace --lib installed_headers
	UCX_PREFIX=$(PEERS)/ompi5 $(PYTEST_IN_PARALLEL) tests/ucp

check-ptx: setup-pytest setup-ptx
	@$(MAKE) all
	$(PYTEST) -m ptx

soak: setup-test setup-soak
	@$(MAKE) all
	$(WITH_TOOLS) $(PYTEST) -v -m soak $(PARTS:%=tests/soak/test_soak.py::test_%)

install:
	@$(MAKE) install-tree

install-tree: all
	scripts/copy-tree $(STAGE) $(OMPI_SERIES)

dist: setup-test
	@$(MAKE) archives

archives:
	scripts/dist $(VERSION)

test-dist: dist
	pytest -m dist

wheel: setup-test setup-peers
	scripts/wheel

test-wheel: wheel
	scripts/python-env
	@scripts/conda-open-mpi 5.0 >/dev/null
	pytest -m wheel --peers='$(PEERS)'

conda:
	scripts/conda-package

lint:
	@$(WITH_TOOLS) scripts/setup lint
	@$(WITH_TOOLS) scripts/lint

format:
	@$(WITH_TOOLS) scripts/setup lint
	cargo fmt --all
	cargo fmt --manifest-path plugins/verbs/Cargo.toml
	git ls-files -z --cached --others --exclude-standard '*.[ch]' | $(WITH_TOOLS) xargs -0 clang-format -i
	$(WITH_TOOLS) ruff format --quiet conftest.py tests mpi-tests adapters/python --exclude '*.md'

check-oldest-rust:
	scripts/check-oldest-rust

header:
	@$(WITH_TOOLS) scripts/setup lint
	$(WITH_TOOLS) cbindgen --quiet --config cbindgen.toml --output include/tagwire.h

conformance: setup-test
	@$(MAKE) all
	$(WITH_STAGE) conformance/run

# The folder needs no MPI. Its `run` ends with status 2 where there is no driver.
gpu-check: $(GPU_CHECK)/run $(GPU_CHECK)/cuda-tests $(GPU_CHECK)/$(SONAME)
	@test "$$(du -sk --apparent-size $(GPU_CHECK) | cut -f 1)" -lt 51200 || \
	    { echo "$(GPU_CHECK) is not under 50 MiB" >&2; exit 1; }
	@$(GPU_CHECK)/run; status=$$?; case $$status in \
	    0) $(MAKE) gpu-check-mpi;; \
	    2) echo "Nothing was tested. Copy $(GPU_CHECK) to a machine with an NVIDIA GPU, and start its ./run";; \
	    *) echo "The MPI cases were not run, since $(GPU_CHECK)/run failed." >&2; exit $$status;; \
	esac

gpu-check-mpi:
	@if ! $(MPICC) --showme:version >/dev/null 2>&1 || ! command -v $(MPIRUN) >/dev/null; then \
	    echo "The MPI cases were not run: install Open MPI, or name one with MPICC and MPIRUN."; \
	elif ! command -v pytest >/dev/null; then \
	    echo "The MPI cases were not run, since pytest is missing: run make setup-pytest."; \
	else \
	    $(MAKE) all && $(PYTEST) --gpu mpi-tests/test_devices.py; \
	fi

# A missed target in the comparison does not keep the other figures from being taken.
bench: setup-bench
	@$(MAKE) all $(STANDIN)
	@$(MAKE) ompi5
	missed=0; $(WITH_STAGE) bench/compare $(GROUPS) || missed=1; \
	    $(if $(GROUPS),,$(WITH_STAGE) bench/applications messages || missed=1;) \
	    $(if $(GROUPS),,$(WITH_STAGE) bench/links || missed=1;) \
	    $(WITH_STAGE) bench/scaling && exit $$missed

bench-apps: setup-apps
	@$(MAKE) all
	@bench/install-peers
	$(WITH_STAGE) bench/applications two eight $(GROUPS)

bench-python: setup-bench wheel
	@$(MAKE) all
	scripts/python-env
	missed=0; $(WITH_STAGE) bench/nixl || missed=1; \
	    unshare --map-root-user --net sh -c 'ip link set lo up && build/python-env/bin/python bench/python' \
	    && exit $$missed

plot: setup-bench
	@$(MAKE) all
	@bench/install-peers
	$(WITH_STAGE) bench/plot docs/speed.svg

microbench:
	cargo bench --locked

clean:
	rm -rf build
	cargo clean
