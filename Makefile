# Each target first sets up what it needs, in .conda/. None needs a GPU, and only test-cluster root.

PREFIX := $(CURDIR)/.conda
PYTHON := .conda/bin/python
MACHINE := $(shell uname -m)

# Only the toolchain's compilers, flags and packages are used.
unexport CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH CUDA_HOME CUDA_PATH PYTHONPATH
export PYTHONNOUSERSITE := 1
# Ninja would start two more jobs than there are cores, which only crowd the caches.
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export CCACHE_BASEDIR := $(CURDIR)
TOOLS := PATH="$(PREFIX)/bin:$$PATH" CMAKE_PREFIX_PATH="$(PREFIX)" CXX=$(MACHINE)-conda-linux-gnu-g++

# DPC++ exists for x86 alone.
ifeq ($(MACHINE),x86_64)
SYCL := ON
PRESENT_GPUS := $(filter 80 86 87 89 90 100 103 120 121,$(shell \
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .))
TESTED_GPUS := $(sort 90 $(PRESENT_GPUS))
WHEEL_GPUS := 80 90 100 120
else
SYCL := OFF
endif

# $(call pip,COMMAND,GPU ARCHITECTURES,C++ TESTS)
space := $() $()
pip = $(TOOLS) $(PYTHON) -m pip $(1) . --no-build-isolation --no-deps --no-index \
  -Ccmake.define.SYCLONE_SYCL=$(SYCL) -Ccmake.define.SYCLONE_TESTS=$(3) \
  -Ccmake.define.SYCLONE_AMD_ARCHITECTURE=$(AMD) \
  "-Ccmake.define.SYCLONE_CUDA_ARCHITECTURES=$(subst $(space),;,$(sort $(2)))"
INSTALL := install -q --root-user-action=ignore --no-warn-script-location

# $(call sanitized,FOLDER,SANITIZERS,TARGET) builds with the toolchain's Clang, whose runtimes are
# filed under another triple than conda's.
TRIPLE := $(MACHINE)-conda-linux-gnu
CLANG := $(PREFIX)/bin/compiler/clang++
sanitized = (cd "$$($(CLANG) -print-resource-dir)/lib" && \
  ln -sfn $(MACHINE)-unknown-linux-gnu $(TRIPLE)) && \
  $(TOOLS) CXX=$(CLANG) cmake -GNinja -B build/$(1) --log-level=ERROR \
  -DSYCLONE_SANITIZE=$(2) -DCMAKE_BUILD_RPATH=$(PREFIX)/lib \
  "-DCMAKE_CXX_FLAGS=--target=$(TRIPLE) --gcc-toolchain=$(PREFIX) --sysroot=$(PREFIX)/$(TRIPLE)/sysroot" \
  && $(TOOLS) cmake --build build/$(1) --target $(3) && $(PYTHON) tests/sanitize/models.py build/$(1)
comma := ,
ARM := aarch64-conda-linux-gnu
FUZZ_SECONDS := 1200
AMD_GPUS := gfx90a gfx942 gfx1100

# $(call posed,NAME:SUB-GROUP SIZE ...,TESTS)
posed = for pose in $(1); do \
  POSE=$${pose%:*} CL_CONFIG_CPU_VECTORIZER_MODE=$${pose\#*:} SYCL_CACHE_DIR=build/sycl-cache-$${pose\#*:} \
  SYCLONE_BACKENDS=build/posed $(TOOLS) $(PYTHON) -m pytest -n $(shell nproc) --dist worksteal \
  -k "posed and not portable" $(2) || exit; done
KERNEL_TESTS := $(patsubst %,tests/backends/test_%.py,matrix_units gpu_kernels) \
  $(patsubst %,tests/ops/test_%.py,attention norms primitives) tests/onnx/test_cached_attention.py

.PHONY: run build test test-cluster test-arm offline-quick offline poses pretrained fuzz races lint format bench wheel test-release site clean
.NOTPARALLEL:

run: .conda/ready
	@echo "Building Syclone. The first build takes some minutes."
	@$(call pip,$(INSTALL),$(PRESENT_GPUS),OFF)
	$(PYTHON) examples/similar_sentences.py

build: .conda/ready-test .conda/mpich/ready
	$(call pip,$(INSTALL),$(TESTED_GPUS),ON)

test: build .conda/optimum/ready
	build/tests/cpp/unit_tests --gtest_brief=1
	$(TOOLS) $(PYTHON) -m pytest -n $(shell nproc) --dist worksteal

# Debian's packages for Slurm and for Kubernetes' pods.
CLUSTER_PACKAGES := slurmctld slurmd slurm-client munge libpmix-dev \
  containerd runc containernetworking-plugins busybox-static iproute2 openssl
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
CLUSTER_TESTS := $(PREFIX)/bin/python -m pytest -p no:cacheprovider --noconftest tests/clusters/test_suite.py

test-cluster: .conda/ready-cluster build
	dpkg -s $(CLUSTER_PACKAGES) >/dev/null 2>&1 || { $(AS_ROOT) apt-get -qq update && $(AS_ROOT) env \
	  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(CLUSTER_PACKAGES); }
	$(TOOLS) $(CLUSTER_TESTS)
	$(AS_ROOT) $(PYTHON) -B tests/clusters/start.py slurm $(CLUSTER_TESTS) tests/clusters/test_slurm.py
	$(AS_ROOT) $(PYTHON) -B tests/clusters/start.py kubernetes $(CLUSTER_TESTS) \
	  tests/clusters/test_kubernetes.py tests/clusters/test_pods.py

# The second processor has neither dot products nor bfloat16.
test-arm: .conda/ready-arm
	$(TOOLS) CXX=$(ARM)-g++ cmake -GNinja -S tests/arm -B build/arm --log-level=ERROR
	$(TOOLS) cmake --build build/arm
	for processor in max cortex-a72; do \
	  .conda/bin/qemu-execve-aarch64 -cpu $$processor -L .conda/$(ARM)/sysroot build/arm/compare || exit; \
	done

# The part of `offline` that CI runs.
offline-quick: build
	$(TOOLS) cmake --build build --target offline_quick
	$(PYTHON) tools/offline

offline: build .conda/offline/ready
	$(TOOLS) cmake --build build --target $(addprefix offline_,$(AMD_GPUS)) syclone_backend_posed
	$(PYTHON) tools/offline spirv ptx $(AMD_GPUS) tgllp dg2 pvc
	$(MAKE) -o build poses

# The OpenCL CPU under other GPUs' limits and sub-group sizes, with their matrix units emulated.
poses: build
	$(TOOLS) cmake --build build --target syclone_backend_posed
	$(call posed,iris:8 max:16 radeon:32 mi300:64,$(KERNEL_TESTS))
	$(call posed,arc:8 ampere:32 mi200:64,tests/backends/test_matrix_units.py)

pretrained: build .conda/optimum/ready
	$(PYTHON) -m pytest tests/pretrained $(ARGS)

fuzz: .conda/ready-test
	$(call sanitized,fuzz,address$(comma)undefined$(comma)fuzzer-no-link,fuzz)
	cd build/fuzz && ASAN_OPTIONS=detect_container_overflow=0 tests/sanitize/fuzz seeds \
	  -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -rss_limit_mb=6000 $(ARGS)

races: .conda/ready-test
	$(call sanitized,races,thread,threads)
	build/races/tests/sanitize/threads build/races/threads/*.onnx

lint: build
	$(PYTHON) tools/lint.py

format: .conda/ready-test
	$(PYTHON) tools/lint.py --fix

bench: build
	$(PYTHON) -m bench $(ARGS)

wheel: .conda/ready-wheel .conda/mpich/ready
	rm -rf build/wheel dist
	$(call pip,wheel -q -w build/wheel,$(WHEEL_GPUS),OFF)
	$(TOOLS) $(PYTHON) tools/release.py build/wheel/*.whl dist

test-release: .conda/ready-test
	$(PYTHON) -m pytest tests/release $(ARGS)

site: build
	$(TOOLS) $(PYTHON) -m sphinx -q -W --keep-going -c docs/site . build/site
	cp build/site/README.html build/site/index.html

clean:
	rm -rf build dist

.conda/ready: environment.yml
	python3 tools/environment.py .conda $<
	touch $@

.conda/mpich/ready: environment-mpich.yml .conda/ready
	python3 tools/environment.py .conda/mpich $<
	touch $@

# Debian's ocloc drives conda-forge's newer compiler, whose own dependencies are Debian's too.
IGC := https://conda.anaconda.org/conda-forge/linux-64/intel-graphics-compiler-1.0.17537.20-h629725b_0.conda
.conda/offline/ready: environment-offline.yml .conda/ready-test
	rm -rf $(@D)
	python3 tools/environment.py $(@D) $<
	mkdir $(@D)/igc $(@D)/debian
	cd $(@D)/igc && curl -fsSLO $(IGC) && $(PREFIX)/bin/cmake -E tar xf *.conda && $(PREFIX)/bin/cmake -E tar xf pkg-*
	cd $(@D)/debian && apt-get download -qq intel-opencl-icd libigdgmm12 libllvmspirvlib14 libllvm14 && \
	  for package in *.deb; do dpkg -x $$package .; done
	touch $@

# Optimum's exporter needs an older transformers than the tests' oracle, so it gets a folder of its own.
.conda/optimum/ready: requirements-optimum.txt .conda/ready-test
	rm -rf $(@D)
	$(PYTHON) -m pip $(INSTALL) --no-deps --no-compile --target $(@D) -r $<
	touch $@

.conda/ready-%: environment-%.yml .conda/ready
	python3 tools/environment.py .conda environment.yml $<
	touch $@
