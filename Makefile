# The front door. CMake does the building.
BUILD ?= build$(if $(filter 1,$(CUDA)),-cuda)$(if $(CROSS),-$(CROSS))
export QWREN_BUILD = $(BUILD)
# On a Jetson, the default build uses the GPU if the toolkit is 11.4 or later, the first to know sm_87.
JETSON_RELEASE_FILE ?= /etc/nv_tegra_release
HAS_USABLE_NVCC = $(shell PATH="$${CUDA_PATH:+$$CUDA_PATH/bin:}$$PATH:/usr/local/cuda/bin" nvcc --list-gpu-arch 2>/dev/null | grep compute_87)
WITH_CUDA := $(if $(CUDA)$(CROSS),$(filter 1,$(CUDA)),$(and $(wildcard $(JETSON_RELEASE_FILE)),$(HAS_USABLE_NVCC)))
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PYTHON ?= python3
PREFIX ?= /usr/local
BENCH_MODELS ?= qwen2.5-vl-3b qwen3-tts-0.6b
TOOLCHAIN = $(if $(CROSS),-DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/scripts/packaging/$(CROSS).cmake)
GPU = $(if $(WITH_CUDA),-DQWREN_CUDA=ON -DQWREN_CUDA_ARCHS="$(CUDA_ARCHS)",$(if $(CUDA),-DQWREN_CUDA=OFF))

CXX_FILES = $(shell find ggml models quantize tools tests docs -name '*.h' -o -name '*.cpp' -o -name '*.c' -o -name '*.cu')
# What this machine compiles, joined into a few units so that the standard headers are read seldom.
COMPILED_FILES = $(shell sed -n 's/^ *"file": "\(.*\)".*/\1/p' $(BUILD)/tidy/compile_commands.json)
TEST = cd $(BUILD) && OMP_WAIT_POLICY=passive ctest -j $(JOBS) --output-on-failure $(TEST_FLAGS)
SANITIZED = -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 \
  -DCMAKE_UNITY_BUILD=ON -DQWREN_SANITIZE=ON
FUZZ_SECONDS ?= 600

.PHONY: all tests test demo bench install package parity portability sanitize fuzz lint tidy format clean
MAKEFLAGS += --no-print-directory

all:
	@scripts/setup.sh build $(CROSS)
	@cmake -S . -B $(BUILD) --log-level=WARNING $(TOOLCHAIN) $(GPU) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS) $(ONLY_TARGETS:%=--target %)

tests:
	@scripts/setup.sh build test
	@$(MAKE) all CMAKE_FLAGS="-DQWREN_TESTS=ON $(CMAKE_FLAGS)"

test: tests
	$(TEST)

demo: all
	@scripts/demo.sh $(BUILD)

bench: all $(BENCH_MODELS:%=$(BUILD)/random-%.qwren)
	@for model in $(BENCH_MODELS); do echo $$model; $(BUILD)/bin/qwren-bench -m $(BUILD)/random-$$model.qwren $(BENCH_FLAGS) || exit; done

# Random weights are past every error bound.
$(BUILD)/random-%.qwren: | all
	rm -rf $@.checkpoint
	$(PYTHON) scripts/random_checkpoint.py --shapes $* $@.checkpoint
	$(PYTHON) scripts/convert.py $@.checkpoint -o $@.checkpoint/lossless.qwren
	$(BUILD)/bin/qwren-quantize $@.checkpoint/lossless.qwren $@ --ignore-bounds
	rm -rf $@.checkpoint

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

package: all
	@scripts/setup.sh package
	cd $(BUILD) && cpack

# Runs the reference implementations, and holds us to every value that they give.
parity: tests $(BUILD)/venv-reference/ready
	PYTHONPATH=scripts $(BUILD)/venv-reference/bin/python -m reference.record $(BUILD)/recorded --everything
	export QWREN_RECORDED=$(abspath $(BUILD)/recorded); $(TEST) -R parity
	PYTHONPATH=scripts $(BUILD)/venv-reference/bin/python -m reference.check_schemas $(BUILD)/bin/qwren-vl

portability:
	scripts/check_portability.sh $(BUILD)
	$(PYTHON) scripts/check_compilers.py $(BUILD)

sanitize:
	@scripts/setup.sh clang
	@$(MAKE) test BUILD=$(BUILD)/sanitized CMAKE_FLAGS="$(SANITIZED)"

fuzz:
	@scripts/setup.sh clang
	@$(MAKE) tests BUILD=$(BUILD)/fuzz ONLY_TARGETS=qwren-fuzz CMAKE_FLAGS="$(SANITIZED) -DQWREN_FUZZ=ON"
	scripts/fuzz.sh $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: tests $(BUILD)/venv-lint/ready
	@scripts/setup.sh lint
	@clang-format --dry-run -Werror $(CXX_FILES)
	$(BUILD)/venv-lint/bin/ruff format --check .
	$(BUILD)/venv-lint/bin/ruff check .
	$(BUILD)/venv-lint/bin/mypy
	$(PYTHON) scripts/check_structure.py $(BUILD)
	@cmake -S . -B $(BUILD)/tidy --log-level=WARNING -DQWREN_TESTS=ON -DCMAKE_UNITY_BUILD=ON
	@$(MAKE) tidy

tidy:
	@echo $(COMPILED_FILES) tests/fuzz/main.cpp | xargs -n 1 -P $(JOBS) clang-tidy --quiet --config-file=.clang-tidy -p $(BUILD)/tidy

format: $(BUILD)/venv-lint/ready
	@clang-format -i $(CXX_FILES)
	$(BUILD)/venv-lint/bin/ruff format .

$(BUILD)/venv-%/ready: scripts/requirements/%.txt
	@scripts/setup.sh venv
	$(PYTHON) -m venv --clear $(BUILD)/venv-$*
	$(BUILD)/venv-$*/bin/pip install --quiet -r $<
	@touch $@

clean:
	rm -rf $(BUILD)
