# make             build, and stage an install tree in build/stage
# make run         install what is missing, build, and run an MPI example on Tagwire
# make test        install what is missing, build, and run the tests
# make test-mpi    run all the MPI tests; make test leaves out some on five ranks
# make test-guest  run all the tests that need an emulated guest; make test runs a few
# make test-ompi5  install conda-forge's Open MPI 5, build for it, and run the MPI tests on it;
#                  and test libucp against its UCX
# make test-slurm  install Slurm, start it on loopback, and run a job under srun; needs root
# make soak        the long runs of docs/reliability.md; PARTS="fuzz asan" picks some
# make install     copy the tree to PREFIX and LIBDIR, below DESTDIR, with the components for the
#                  Open MPI that MPICC names; OMPI_SOURCE names its configured source tree, if it
#                  has no internal headers; MPICC=none, here or for make, leaves them out
# make dist        build an archive, a Debian package and a source archive in build/dist
# make test-dist   try those, and a clone, as a new user would
# make conda       build and test a conda package in build/dist/conda
# make lint        check format, warnings, types and that the header is current
# make header      regenerate include/tagwire.h
# make conformance run outside MPI test suites on Tagwire
# make gpu-check   build a folder that tests and times CUDA support on a real GPU, and run it
# make bench       time Tagwire beside other MPI libraries; GROUPS="small large" picks groups,
#                  and GROUPS="--ompi 5" puts Tagwire in Open MPI 5; GROUPS="--ucx ompi5" times libucp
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
export PREFIX LIBDIR DESTDIR MPICC MPIRUN OMPI_SOURCE OMPI_HEADERS

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
SONAME := libtagwire.so.0
WANTS_COMPONENTS := $(if $(filter none,$(MPICC)),,yes)
OMPI_SERIES := $(if $(WANTS_COMPONENTS),$(shell '$(MPICC)' --showme:version 2>/dev/null | \
                       sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\).*/\1/p'),none)

RELEASE := $(CARGO_TARGET_DIR)/release
STAGE := build/stage
LIBRARY := $(STAGE)/lib/libtagwire.so.$(VERSION)
PML := $(STAGE)/lib/tagwire/openmpi-$(OMPI_SERIES)/mca_pml_tagwire.so
OSC := $(dir $(PML))mca_osc_tagwire.so
VERBS := $(STAGE)/lib/tagwire/libtagwire-verbs.so
# In a folder of its own, where it shadows UCX only for a program that is pointed there.
LIBUCP := $(STAGE)/lib/tagwire/ucx/libucp.so.0
CMAKE := $(STAGE)/lib/cmake/Tagwire
PAPERS := $(STAGE)/lib/pkgconfig/tagwire.pc $(CMAKE)/TagwireConfig.cmake \
          $(CMAKE)/TagwireConfigVersion.cmake $(STAGE)/share/man/man1/tagwire.1 \
          $(addprefix $(STAGE)/share/doc/tagwire/,LICENSE-APACHE LICENSE-MIT)
WITH_STAGE := PATH="$$PWD/$(STAGE)/bin:$$PATH"
WITH_TOOLS := PATH="$$PWD/build/tools/bin:$$PATH"

OMPI5 := $(PEERS)/ompi5/bin
# conda-forge's wrapper would call the compiler that built it.
WITH_OMPI5 := MPICC=$(OMPI5)/mpicc MPIRUN=$(OMPI5)/mpirun OMPI_CC='$(CC)'

PML_BUILD := build/openmpi-$(OMPI_SERIES)
PML_SOURCES := $(wildcard adapters/ompi/*.c adapters/ompi/osc/*.c)
PML_OBJECTS := $(PML_SOURCES:adapters/ompi/%.c=$(PML_BUILD)/%.o)
PML_FLAGS := -std=gnu11 -O2 -flto -fno-plt -fPIC -fvisibility=hidden -Wall -Wextra -Werror -g
# Open MPI's inline free lists use a 16-byte compare-and-swap, as its own build does.
IS_X86 := $(filter x86_64-%,$(shell $(CC) -dumpmachine))
PML_FLAGS += $(if $(IS_X86),-mcx16)

QUICK_C_TESTS := tagged one_sided bad_input rma_bad_input session_bad_input layouts

STANDIN := build/cuda/standin/libcuda.so.1
CUDA_TEST_FLAGS := -std=gnu11 -O1 -g -Wall -Wextra -Werror -pthread
CUDA_TEST_OBJECTS := $(patsubst tests/%.c,build/%.o,$(wildcard tests/cuda/*.c))
CUDA_TREE := $(STAGE)
GPU_CHECK := build/gpu-check

MAKEFLAGS += --no-print-directory
.SUFFIXES:
.DELETE_ON_ERROR:
.PHONY: all cargo verbs components mpi-flags ompi5 run test test-mpi test-guest test-ompi5 test-slurm \
        test-dist soak install dist conda lint header conformance gpu-check bench plot microbench clean \
        setup-build setup-test setup-guest setup-slurm setup-soak setup-bench

all: $(STAGE)/bin/tagwire $(STAGE)/include/tagwire.h $(STAGE)/lib/libtagwire.so \
     $(STAGE)/lib/libtagwire.a $(PAPERS) $(LIBUCP) components verbs

components: $(if $(WANTS_COMPONENTS),$(PML) $(OSC))

setup-build setup-test setup-guest setup-slurm setup-soak setup-bench: setup-%:
	@scripts/setup $*

# These targets build in a second make, so that under -j the set-up still comes first.
run: setup-build
	@$(MAKE) all $(PML_BUILD)/mpi_pingpong
	$(STAGE)/bin/tagwire run $(MPIRUN) --allow-run-as-root --oversubscribe \
	    $(if $(filter 4.1,$(OMPI_SERIES)),--mca oob_tcp_if_include lo) \
	    -n 2 $(PML_BUILD)/mpi_pingpong

test: setup-test
	@$(MAKE) all
	cargo test --locked --workspace
	$(WITH_STAGE) tests/c/run
	$(WITH_STAGE) tests/released/run
	$(WITH_STAGE) tests/c/run --under valgrind $(QUICK_C_TESTS)
	$(WITH_STAGE) tests/c/run --under asan $(QUICK_C_TESTS)
	$(if $(IS_X86),$(WITH_STAGE) tests/c/run --under nehalem $(QUICK_C_TESTS))
	$(WITH_STAGE) tests/cuda/run
	$(WITH_STAGE) tests/knem/run
	$(WITH_STAGE) tests/ucp/run
	$(WITH_STAGE) tests/install/run
	$(WITH_STAGE) tests/network/run
	$(WITH_STAGE) mpi-tests/run --short
	@$(MAKE) setup-guest
	$(WITH_STAGE) tests/guest/run --short

test-slurm: setup-slurm
	@$(MAKE) all
	$(WITH_STAGE) tests/install/slurm

test-mpi: setup-test
	@$(MAKE) all $(STANDIN)
	$(WITH_STAGE) mpi-tests/run

test-guest: setup-guest
	@$(MAKE) all
	$(WITH_STAGE) tests/guest/run

# Stages the components for conda-forge's Open MPI 5 beside the others.
ompi5:
	@bench/install-peers
	@headers=$$(scripts/ompi5-headers) && \
	    $(MAKE) components $(WITH_OMPI5) OMPI_SOURCE= OMPI_HEADERS="$$headers"

test-ompi5: setup-test
	@$(MAKE) all $(STANDIN)
	@$(MAKE) ompi5
	$(WITH_STAGE) tests/install/series $(OMPI5)
	$(WITH_STAGE) $(WITH_OMPI5) mpi-tests/run
	UCX_INCLUDES=$(PEERS)/ompi5/include cargo test --locked --workspace --lib installed_headers
	$(WITH_STAGE) UCX_PREFIX=$(PEERS)/ompi5 tests/ucp/run

soak: setup-test setup-soak
	@$(MAKE) all
	PATH="$$PWD/$(STAGE)/bin:$$PWD/build/tools/bin:$$PATH" tests/soak/run $(PARTS)

install: all
	scripts/copy-tree $(STAGE) $(OMPI_SERIES)

dist: setup-test
	scripts/dist $(VERSION) $(OMPI_SERIES)

test-dist: dist
	tests/dist/run

conda:
	scripts/conda-package

lint:
	@$(WITH_TOOLS) scripts/setup lint
	@$(WITH_TOOLS) scripts/lint

header:
	$(WITH_TOOLS) cbindgen --quiet --config cbindgen.toml --output include/tagwire.h

conformance: setup-test
	@$(MAKE) all
	$(WITH_STAGE) conformance/run

# It needs no MPI. The folder's `run` ends with status 2 where there is no driver.
gpu-check: $(GPU_CHECK)/run $(GPU_CHECK)/cuda-tests $(GPU_CHECK)/$(SONAME)
	@test "$$(du -sk --apparent-size $(GPU_CHECK) | cut -f 1)" -lt 51200 || \
	    { echo "$(GPU_CHECK) is not under 50 MiB" >&2; exit 1; }
	@$(GPU_CHECK)/run; status=$$?; test $$status -eq 2 || exit $$status; \
	    echo "Nothing was tested. Copy $(GPU_CHECK) to a machine with an NVIDIA GPU, and start its ./run"

# A missed target in the comparison does not keep the other figures from being taken.
bench: setup-bench
	@$(MAKE) all
	@$(MAKE) ompi5
	missed=0; $(WITH_STAGE) bench/compare $(GROUPS) || missed=1; \
	    $(if $(GROUPS),,$(WITH_STAGE) bench/applications || missed=1;) \
	    $(WITH_STAGE) bench/scaling && exit $$missed

plot: setup-bench
	@$(MAKE) all
	@bench/install-peers
	$(WITH_STAGE) bench/plot docs/speed.svg

microbench:
	cargo bench --locked

clean:
	rm -rf build
	cargo clean

# Cargo knows what is stale. The empty recipe makes make look at its files' times afresh.
cargo:
	cargo build --release --locked --workspace
$(RELEASE)/tagwire $(RELEASE)/libtagwire.so $(RELEASE)/libtagwire.a $(RELEASE)/libucp.so: cargo ;

# The library works without it.
verbs:
	@if scripts/check-verbs; then \
	    cargo build --release --locked --manifest-path plugins/verbs/Cargo.toml \
	        --target-dir $(CARGO_TARGET_DIR)/plugins && \
	    install -C -D $(CARGO_TARGET_DIR)/plugins/release/libtagwire_verbs.so $(VERBS); \
	fi

# `install` unlinks a file before writing it, so a running job keeps the one that it mapped.
$(STAGE)/bin/tagwire: $(RELEASE)/tagwire
	install -D $< $@

$(STAGE)/include/tagwire.h: include/tagwire.h
	install -D -m 644 $< $@

$(STAGE)/lib/libtagwire.a: $(RELEASE)/libtagwire.a
	install -D -m 644 $< $@

$(LIBRARY): $(RELEASE)/libtagwire.so
	install -D $< $@

$(STAGE)/lib/$(SONAME): $(LIBRARY)
	ln -sf $(<F) $@

$(STAGE)/lib/libtagwire.so: $(STAGE)/lib/$(SONAME)
	ln -sf $(<F) $@

$(STAGE)/lib/pkgconfig/tagwire.pc: pkgconfig/tagwire.pc.in
$(CMAKE)/TagwireConfig.cmake: packaging/TagwireConfig.cmake
$(CMAKE)/TagwireConfigVersion.cmake: packaging/TagwireConfigVersion.cmake.in
$(STAGE)/share/man/man1/tagwire.1: packaging/tagwire.1.in
$(STAGE)/share/doc/tagwire/LICENSE-APACHE: LICENSE-APACHE
$(STAGE)/share/doc/tagwire/LICENSE-MIT: LICENSE-MIT
$(PAPERS): Cargo.toml
	sed 's/@VERSION@/$(VERSION)/' $(filter-out Cargo.toml,$^) | install -D -m 644 /dev/stdin $@

# `tagwire run` preloads it by the second name where its path has a space.
$(LIBUCP): $(RELEASE)/libucp.so
	install -D $< $@
	ln -sf $(@F) $(@D)/libtagwire-ucp.so

$(PML): $(PML_BUILD)/mca_pml_tagwire.so
	install -D $< $@

# One file holds both components, so that they share a worker.
$(OSC): $(PML)
	ln -sf $(<F) $@

# The folder is a prerequisite so that removing a source file relinks. libmpi is named because
# Python and other hosts load it outside the global scope.
$(PML_BUILD)/mca_pml_tagwire.so: $(PML_OBJECTS) $(PML_BUILD)/link adapters/ompi adapters/ompi/osc \
                                 | $(STAGE)/lib/libtagwire.so
	$(CC) $(PML_FLAGS) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(PML_OBJECTS) -L$(STAGE)/lib -ltagwire \
	    -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../..' @$(PML_BUILD)/link

$(PML_BUILD)/%.o: adapters/ompi/%.c $(PML_BUILD)/compile Makefile
	@mkdir -p $(@D)
	$(CC) $(PML_FLAGS) -Iinclude @$(PML_BUILD)/compile $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The script leaves a file's time alone unless it changes.
mpi-flags:
	@CC='$(CC)' scripts/mpi-flags $(PML_BUILD) || \
	    { echo 'MPICC=none builds without the components; every MPI then gets libucp.' >&2; exit 1; }
$(PML_BUILD)/compile $(PML_BUILD)/link: mpi-flags ;

$(PML_BUILD)/mpi_pingpong: examples/mpi_pingpong.c $(PML_BUILD)/link
	@mkdir -p $(@D)
	$(MPICC) -O2 -Wall -Wextra -Werror -o $@ $<

# Beside it lies a libcuda.so that is no driver, as the toolkit's stub is.
$(STANDIN): $(wildcard tests/cuda/standin/*.[ch]) tests/cuda/api.h
	@mkdir -p $(@D)
	$(CC) $(CUDA_TEST_FLAGS) -fPIC -fvisibility=hidden -shared -Wl,-soname,$(@F),-z,nodelete \
	    -o $@ $(filter %.c,$^)
	$(CC) -shared -Wl,-soname,$(@F) -o $(@D)/libcuda.so -x c /dev/null

build/cuda/%.o: tests/cuda/%.c $(CUDA_TREE)/include/tagwire.h \
                $(wildcard tests/c/*.h tests/cuda/*.h) tests/cuda/standin/controls.h
	@mkdir -p $(@D)
	$(CC) $(CUDA_TEST_FLAGS) -I$(CUDA_TREE)/include -c -o $@ $<

# The program finds the library beside itself, unless LD_LIBRARY_PATH has one.
build/cuda/cuda-tests: $(CUDA_TEST_OBJECTS) | $(CUDA_TREE)/lib/libtagwire.so
	$(CC) $(CUDA_TEST_FLAGS) -o $@ $^ -L$(CUDA_TREE)/lib -ltagwire -ldl \
	    -Wl,--enable-new-dtags,-rpath,'$$ORIGIN'

$(GPU_CHECK)/run: tests/cuda/gpu-check
	install -D $< $@

$(GPU_CHECK)/cuda-tests: build/cuda/cuda-tests
	install -D $< $@

$(GPU_CHECK)/$(SONAME): $(CUDA_TREE)/lib/$(SONAME)
	install -D $< $@

-include $(PML_OBJECTS:.o=.d)
