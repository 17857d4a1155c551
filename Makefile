# The README's commands. CMake does the work.
BUILD ?= build
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory
C_FILES = $(shell find src include tests bench examples -name '*.[ch]' -o -name '*.cpp')

.PHONY: all demo package test test-programs test-packages lint format bench fuzz clean

all:
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING
	cmake --build $(BUILD) -j $(JOBS)

demo:
	scripts/install-packages build
	$(MAKE) all
	$(CXX) -O2 -g examples/two_sum.cpp -o $(BUILD)/two_sum
	cd $(BUILD) && bin/assay profile -o two_sum.assay -- ./two_sum
	$(BUILD)/bin/assay html $(BUILD)/two_sum.assay

package:
	scripts/install-packages build package
	$(MAKE) all
	scripts/package $(BUILD)

# What checks the page. Building it needs none of this.
viewer/node_modules: viewer/package-lock.json
	scripts/install-packages node
	cd viewer && npm ci --ignore-scripts --no-audit --no-fund
	touch $@

test: viewer/node_modules
	scripts/install-packages build test
	$(MAKE) all CMAKE_FLAGS="$(CMAKE_FLAGS) -DASSAY_TESTS=ON"
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_FLAGS)

# PROGRAMS is an expression for pytest's -k. `core` selects those that CI runs, which need no further packages.
test-programs:
	scripts/install-packages build core-programs $(if $(filter core,$(PROGRAMS)),,programs)
	$(MAKE) all
	TESTED_ASSAY=$(abspath $(BUILD))/bin/assay /usr/bin/python3 -B -m pytest -v --tb=short -o cache_dir=$(abspath $(BUILD))/pytest-cache \
		-k '$(PROGRAMS)' $(PYTEST_FLAGS) tests/real

test-packages:
	scripts/install-packages build package test test-packages
	JOBS=$(JOBS) scripts/test-packages

# Needs the compile commands that `make test` leaves.
lint: viewer/node_modules
	scripts/install-packages lint
	clang-format-22 --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter-out %.h,$(C_FILES)) | xargs -P $(JOBS) -n 1 clang-tidy-22 --quiet -p $(BUILD) --extra-arg=-isystem$(CURDIR)/include \
		$$(mpicc.openmpi --showme:incdirs | sed "s/[^ ]\+/--extra-arg=-isystem&/g")
	flake8 scripts bench tests src
	mypy --strict --cache-dir $(BUILD)/mypy scripts/*.py bench/*.py src/agent/*.py
	shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*))
	cd viewer && npx tsc && npx biome ci --error-on-warnings

format: viewer/node_modules
	clang-format-22 -i $(C_FILES)
	cd viewer && npx biome check --write --linter-enabled=false

bench: viewer/node_modules
	scripts/install-packages build test bench
	$(MAKE) all CMAKE_FLAGS="$(CMAKE_FLAGS) -DASSAY_TESTS=ON"
	python3 bench/bench.py $(BUILD) $(PARTS)

SECONDS ?= 30
fuzz:
	scripts/install-packages build fuzz
	cmake -S . -B build-fuzz -DCMAKE_C_COMPILER=clang-22 -DASSAY_TESTS=ON -DASSAY_SANITIZE=ON -DASSAY_FUZZ=ON --log-level=WARNING
	cmake --build build-fuzz -j $(JOBS) --target fuzz fuzz-guided
	scripts/fuzz build-fuzz $(SECONDS) $(TARGETS)

clean:
	rm -rf $(BUILD)
