PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev,dashboard,onnx,optuna,submitit]'
	@# On every core, unlike pip. Some packages hold files that are not meant to compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: install
	$(BIN)/ocnode fit --preset swap12 trainer.max_steps=300 run_dir=runs/demo
	@echo "Animation:  runs/demo/figures/animation.gif"

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 $(TESTS)

# The analysers need conf/ and datamodules/ inside the package, where an install puts them.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R ocnode build/lint && cp -R conf datamodules build/lint/ocnode
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p ocnode
	cd build/lint && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml
