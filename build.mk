# The rules that build the staged tree and the test programs. The Makefile includes this file, and
# has the targets that people type.

SONAME := libtagwire.so.0
WANTS_COMPONENTS := $(if $(filter none,$(MPICC)),,yes)
OMPI_SERIES := $(if $(WANTS_COMPONENTS),$(shell '$(MPICC)' --showme:version 2>/dev/null | \
                       sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\).*/\1/p'),none)

RELEASE := $(CARGO_TARGET_DIR)/release
STAGE := build/stage
LIBRARY := $(STAGE)/lib/libtagwire.so.$(VERSION)
PML := $(STAGE)/lib/tagwire/openmpi-$(OMPI_SERIES)/mca_pml_tagwire.so
PML_LINKS := $(dir $(PML))mca_osc_tagwire.so $(dir $(PML))mca_coll_tagwire.so
VERBS := $(STAGE)/lib/tagwire/libtagwire-verbs.so
OFI := $(STAGE)/lib/tagwire/libtagwire-ofi.so
# In a folder of its own, where it shadows UCX only for a program that is pointed there.
LIBUCP := $(STAGE)/lib/tagwire/ucx/libucp.so.0
PRELOAD := $(dir $(LIBUCP))libtagwire-preload.so
RECORDER := $(dir $(LIBUCP))libtagwire-report.so
ENTRY := $(STAGE)/lib/tagwire/openmpi/mca_if_tagwire.so
MANUAL := $(STAGE)/share/man/man1/tagwire.1
CMAKE := $(STAGE)/lib/cmake/Tagwire
PAPERS := $(STAGE)/lib/pkgconfig/tagwire.pc $(CMAKE)/TagwireConfig.cmake \
          $(CMAKE)/TagwireConfigVersion.cmake \
          $(addprefix $(STAGE)/share/doc/tagwire/,LICENSE-APACHE LICENSE-MIT)

PML_BUILD := build/openmpi-$(OMPI_SERIES)
PML_SOURCES := $(wildcard adapters/ompi/*.c adapters/ompi/*/*.c)
PML_OBJECTS := $(PML_SOURCES:adapters/ompi/%.c=$(PML_BUILD)/%.o)
PML_FLAGS := -std=gnu11 -O2 -flto -fno-plt -fPIC -fvisibility=hidden -Wall -Wextra -Werror -g
# Open MPI's inline free lists use a 16-byte compare-and-swap, as its own build does.
IS_X86 := $(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null))
PML_FLAGS += $(if $(IS_X86),-mcx16)

LOADER_BUILD := build/loader
LOADER_HEADERS := $(wildcard adapters/loader/*.h)
LOADER_FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -fPIC -fvisibility=hidden -Wall -Wextra -Werror -g -shared

STANDIN := build/cuda/standin/libcuda.so.1
TEST_FLAGS := @tests/support/cflags -iquote tests/support
CUDA_TEST_OBJECTS := $(patsubst tests/%.c,build/%.o,$(wildcard tests/cuda/*.c))
CUDA_TREE := $(STAGE)
GPU_CHECK := build/gpu-check
PYTHON_PACKAGE := $(dir $(STAGE))python/tagwire

.PHONY: all cargo verbs ofi components mpi-flags

all: $(STAGE)/bin/tagwire $(STAGE)/include/tagwire.h $(STAGE)/lib/libtagwire.so \
     $(STAGE)/lib/libtagwire.a $(PAPERS) $(MANUAL) $(LIBUCP) components verbs ofi \
     $(PYTHON_PACKAGE)/lib/_core.abi3.so

components: $(PRELOAD) $(RECORDER) $(ENTRY) $(if $(WANTS_COMPONENTS),$(PML) $(PML_LINKS))

# Cargo knows what is stale. The empty recipe makes make look at its files' times afresh.
cargo:
	cargo build --release --locked --workspace
$(RELEASE)/tagwire $(RELEASE)/libtagwire.a $(RELEASE)/libucp.so $(RELEASE)/lib_core.so: cargo ;

# The library works without it.
verbs:
	@if scripts/check-verbs; then \
	    cargo build --release --locked --manifest-path plugins/verbs/Cargo.toml \
	        --target-dir $(CARGO_TARGET_DIR)/plugins && \
	    install -C -D $(CARGO_TARGET_DIR)/plugins/release/libtagwire_verbs.so $(VERBS); \
	fi

# The library works without this one too.
ofi:
	@if scripts/check-ofi; then $(MAKE) -s $(OFI); fi

$(OFI): $(LOADER_BUILD)/libtagwire-ofi.so
	install -D $< $@

$(LOADER_BUILD)/libtagwire-ofi.so: $(wildcard plugins/ofi/*) build.mk
	@mkdir -p $(@D)
	$(CC) $(LOADER_FLAGS) -pthread $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) \
	    $$(pkg-config --cflags --libs libfabric)

# `install` unlinks a file before writing it, so a running job keeps the one that it mapped.
$(STAGE)/bin/tagwire: $(RELEASE)/tagwire
	install -D $< $@

$(MANUAL): $(STAGE)/bin/tagwire
	@mkdir -p $(@D)
	$< manual >$@
	@chmod 644 $@

$(STAGE)/include/tagwire.h: include/tagwire.h
	install -D -m 644 $< $@

$(STAGE)/lib/libtagwire.a: $(RELEASE)/libtagwire.a
	install -D -m 644 $< $@

$(LOADER_BUILD)/libtagwire.map: scripts/version-script include/tagwire.h Cargo.toml \
                                $(wildcard tests/released/*/tagwire.h)
	@mkdir -p $(@D)
	$< $(VERSION) >$@

# rustc gives its own shared library a version script that GNU ld cannot combine with another.
$(LOADER_BUILD)/libtagwire.so: $(RELEASE)/libtagwire.a $(LOADER_BUILD)/libtagwire.map build.mk
	$(CC) $(LDFLAGS) -shared -o $@ -Wl,--whole-archive $< -Wl,--no-whole-archive \
	    -Wl,-soname,$(SONAME),--version-script=$(filter %.map,$^),--gc-sections,-O1 \
	    -Wl,-z,defs,-z,relro,-z,now,-z,noexecstack,--as-needed -lutil -lrt -lpthread -lm -ldl

# The file of an earlier version would otherwise be installed too.
$(LIBRARY): $(LOADER_BUILD)/libtagwire.so
	rm -f $(@D)/$(SONAME).*
	install -D $< $@

$(STAGE)/lib/$(SONAME): $(LIBRARY)
	ln -sf $(<F) $@

$(STAGE)/lib/libtagwire.so: $(STAGE)/lib/$(SONAME)
	ln -sf $(<F) $@

$(STAGE)/lib/pkgconfig/tagwire.pc: pkgconfig/tagwire.pc.in
$(CMAKE)/TagwireConfig.cmake: packaging/TagwireConfig.cmake
$(CMAKE)/TagwireConfigVersion.cmake: packaging/TagwireConfigVersion.cmake.in
$(STAGE)/share/doc/tagwire/LICENSE-APACHE: LICENSE-APACHE
$(STAGE)/share/doc/tagwire/LICENSE-MIT: LICENSE-MIT
$(PAPERS): Cargo.toml
	sed 's/@VERSION@/$(VERSION)/' $(filter-out Cargo.toml,$^) | install -D -m 644 /dev/stdin $@

# `tagwire run` preloads it by the name that UCX does not have.
$(LIBUCP): $(RELEASE)/libucp.so
	install -D $< $@
	ln -sf $(@F) $(@D)/libtagwire-ucp.so
	ln -sf $(@F) $(@D)/libucp.so

$(PRELOAD): $(LOADER_BUILD)/libtagwire-preload.so
	install -D $< $@

$(RECORDER): $(LOADER_BUILD)/libtagwire-report.so
	install -D $< $@

$(LOADER_BUILD)/libtagwire-report.so: $(wildcard adapters/report/*) $(LOADER_HEADERS) build.mk
	@mkdir -p $(@D)
	$(CC) $(LOADER_FLAGS) -flto=auto -fno-plt -pthread $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ \
	    $(filter %.c,$^) -ldl

$(ENTRY): $(LOADER_BUILD)/mca_if_tagwire.so
	install -D $< $@

# With this soname it answers dlopen("libucp.so"), and dlsym then goes on to the libucp that it needs.
$(LOADER_BUILD)/libtagwire-preload.so: $(wildcard adapters/loader/preload/*) $(LOADER_HEADERS) \
                                       build.mk | $(LIBUCP)
	@mkdir -p $(@D)
	$(CC) $(LOADER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) -ldl \
	    -Wl,-soname,libucp.so,-z,nodelete,--enable-new-dtags,-rpath,'$$ORIGIN',--no-as-needed $(LIBUCP)

# It links to no Open MPI, and looks its calls up in whichever libopen-pal loads it.
$(LOADER_BUILD)/mca_if_tagwire.so: $(wildcard adapters/loader/entry/*) $(LOADER_HEADERS) build.mk
	@mkdir -p $(@D)
	$(CC) $(LOADER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) -ldl

$(PML): $(PML_BUILD)/mca_pml_tagwire.so
	install -D $< $@

# One file holds all the components, so that they share a worker.
$(PML_LINKS): $(PML)
	ln -sf $(<F) $@

# The folder is a prerequisite so that removing a source file relinks. libmpi is named because
# Python and other hosts load it outside the global scope.
$(PML_BUILD)/mca_pml_tagwire.so: $(PML_OBJECTS) $(PML_BUILD)/link adapters/ompi $(wildcard adapters/ompi/*/) \
                                 | $(STAGE)/lib/libtagwire.so
	$(CC) $(PML_FLAGS) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(PML_OBJECTS) -L$(STAGE)/lib -ltagwire \
	    -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../..' @$(PML_BUILD)/link

$(PML_BUILD)/%.o: adapters/ompi/%.c $(PML_BUILD)/compile build.mk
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

# Beside it lies a libcuda.so that is no driver, as the toolkit's stub is. It stands in for gdrcopy too.
$(STANDIN): $(wildcard tests/cuda/standin/*.[ch]) tests/cuda/api.h
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -fPIC -fvisibility=hidden -shared -Wl,-soname,$(@F),-z,nodelete \
	    -o $@ $(filter %.c,$^)
	$(CC) -shared -Wl,-soname,$(@F) -o $(@D)/libcuda.so -x c /dev/null
	ln -sf $(@F) $(@D)/libgdrapi.so.2

build/cuda/%.o: tests/cuda/%.c $(CUDA_TREE)/include/tagwire.h \
                $(wildcard tests/support/*.h tests/cuda/*.h) tests/cuda/standin/controls.h
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -I$(CUDA_TREE)/include -c -o $@ $<

# The program finds the library beside itself, unless LD_LIBRARY_PATH has one.
build/cuda/cuda-tests: $(CUDA_TEST_OBJECTS) | $(CUDA_TREE)/lib/libtagwire.so
	$(CC) $(TEST_FLAGS) -o $@ $^ -L$(CUDA_TREE)/lib -ltagwire -ldl \
	    -Wl,--enable-new-dtags,-rpath,'$$ORIGIN'

# The Python package as the wheel lays it out, made of links, for the tests.
$(PYTHON_PACKAGE)/lib/_core.abi3.so: $(RELEASE)/lib_core.so $(wildcard adapters/python/tagwire/*)
	install -D $< $@
	cp -Rsf "$$PWD"/adapters/python/tagwire/* $(PYTHON_PACKAGE)
	ln -sfr $(STAGE)/bin $(STAGE)/include $(PYTHON_PACKAGE)
	ln -sfr $(STAGE)/lib/tagwire $(@D)

$(GPU_CHECK)/run: tests/cuda/gpu-check
	install -D $< $@

$(GPU_CHECK)/cuda-tests: build/cuda/cuda-tests
	install -D $< $@

$(GPU_CHECK)/$(SONAME): $(CUDA_TREE)/lib/$(SONAME)
	install -D $< $@

-include $(PML_OBJECTS:.o=.d)
