# Each target builds its own environment; only Python and make are needed.
PYTHON ?= python3
# Extra processes for the models' tests; with 0 they run in pytest's own.
MODEL_WORKERS ?= 0
# Collecting the other files again would import every SDK and framework.
MODEL_TESTS = $(shell grep -l mark.models tests/test_*.py)
export PYTHONDONTWRITEBYTECODE =

.PHONY: demo test lint judge judge-benchmark

demo: .venv-demo/ready
	.venv-demo/bin/remand demo

# The models' tests would slow the others past their time limits, so they run afterwards.
test: .venv-test/ready
ifdef ARGS
	.venv-test/bin/pytest $(ARGS)
else
	.venv-test/bin/pytest -n 2 --dist loadfile -m "not models and not slow"
	.venv-test/bin/pytest -n $(MODEL_WORKERS) --dist worksteal -m "models and not slow" $(MODEL_TESTS)
endif

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# Build llama.cpp and serve a small open model as a judge. MODEL may be any name on huggingface.co.
judge: .venv-test/ready
	.venv-test/bin/python benchmarks/serve_judge.py $(MODEL)

judge-benchmark: .venv-test/ready
	.venv-test/bin/python benchmarks/judge.py --judge $(JUDGE) $(ARGS)

.venv-demo/ready: WANTED = -e ".[local]"
.venv-test/ready: WANTED = -e ".[all,strands,langchain,pydantic-ai]" --group dev

# Without a GPU, look for PyTorch's CPU build first: the default one brings gigabytes of CUDA.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet uv
	-command -v nvidia-smi >/dev/null \
		|| $(@D)/bin/pip install --quiet --no-deps --no-compile "torch==2.13.0+cpu" 2>/dev/null \
		|| $(@D)/bin/uv pip install --quiet --python $(@D) --torch-backend cpu torch
	$(@D)/bin/uv pip install --quiet --python $(@D) $(WANTED)
	touch $@
