PYTHON ?= python3
BIN := .venv/bin
# The release that the tests and the benchmarks compare with. The extras allow others.
TORCH ?= torch==2.13.0
# The extra for `test-gpu`: cuda, or cuda12 if that PyTorch is for CUDA 12.
CUDA_EXTRA ?= cuda
# MACE pins an e3nn that the other models refuse, so they take two more environments.
export MODEL_ENVS ?= .venv/models
MODELS_mace := mace-torch==0.3.16 symmetrix-xl==0.1.1 -e ".[nvrtc,webgpu]"
MODELS_nequip := nequip==0.19.1 sevenn==0.13.0 deepxde==1.15.0
MODELS := $(MODEL_ENVS)/mace/.ready $(MODEL_ENVS)/nequip/.ready
# LAMMPS comes from conda-forge, by micromamba.
export LAMMPS_ENV ?= .venv/lammps
PLUGIN := $(LAMMPS_ENV)/oarlockplugin.so

# These run every model family beside DeePMD-kit's PyTorch back end.
DEEPMD_TESTS := tests/integrations/deepmd tests/cli/test_deepmd.py
# These run whole programs: the examples, the benchmarks' workloads and scripts under `oarlock run`.
PROGRAM_TESTS := tests/examples tests/test_benchmarks.py tests/torch/test_run.py

.PHONY: demo test test-deepmd test-programs test-mutation test-models test-mace-gpu test-simulators test-webgpu test-gpu test-gpu-quick conformance generate lint bench

demo: .venv/.core
	$(BIN)/python examples/force_field.py

test: .venv/.test
	$(BIN)/python -m pytest -n auto $(addprefix --ignore=,$(DEEPMD_TESTS) $(PROGRAM_TESTS))

test-mutation: .venv/.test
	EVERY_MUTANT=1 $(BIN)/python -m pytest -s tests/verify/test_mutation.py

test-programs: .venv/.test
	$(BIN)/python -m pytest -n auto $(PROGRAM_TESTS) $(ARGS)

test-deepmd: .venv/.test
	$(BIN)/python -m pytest -n auto $(DEEPMD_TESTS) $(ARGS)

# NequIP changes settings of PyTorch and e3nn for its whole process, so each model has its own.
test-models: $(MODELS)
	$(MODEL_ENVS)/mace/bin/python -m pytest tests/torch/models/test_mace.py $(ARGS)
	$(MODEL_ENVS)/nequip/bin/python -m pytest tests/torch/models/test_nequip.py $(ARGS)
	$(MODEL_ENVS)/nequip/bin/python -m pytest tests/torch/models/test_sevennet.py $(ARGS)
	$(MODEL_ENVS)/nequip/bin/python -m pytest tests/torch/models/test_deepxde.py $(ARGS)

# On the stand-in for CUDA, on WebGPU, and through NVRTC.
test-mace-gpu: $(MODEL_ENVS)/mace/.ready
	rm -rf build/mace
	GALLIVM_PERF=nopt $(MODEL_ENVS)/mace/bin/python -m tests.backends.cuda.posing tests/torch/models/test_mace_on_gpus.py --record-cuda=build/mace $(ARGS)
	$(MODEL_ENVS)/mace/bin/python -m tests.backends.cuda.compile_recorded build/mace

test-simulators: .venv/.test $(MODELS) $(PLUGIN)
	$(BIN)/python -m pytest tests/simulators/test_lammps.py tests/simulators/test_deepmd.py $(ARGS)
	$(MODEL_ENVS)/mace/bin/python -m pytest tests/simulators/test_mace.py $(ARGS)
	$(MODEL_ENVS)/nequip/bin/python -m pytest tests/simulators/test_nequip.py $(ARGS)
	$(MODEL_ENVS)/nequip/bin/python -m pytest tests/simulators/test_sevennet.py $(ARGS)

# Most of the time goes to building shaders, which lavapipe does sooner with `nopt`.
test-webgpu: .venv/.test
	rm -rf build/cuda
	OARLOCK_WEBGPU_LIMITS=default GALLIVM_PERF=nopt $(BIN)/python -m pytest tests -n auto --device=webgpu --record-cuda=build/cuda $(ARGS)
	$(BIN)/python -m tests.backends.cuda.compile_recorded build/cuda

test-gpu: .venv/.test .venv/.$(CUDA_EXTRA)
	$(BIN)/python -m pytest tests -n 4 --device=cuda
	$(BIN)/python -m benchmarks --device cuda $(ARGS)

# In the environment that is there: it installs nothing.
test-gpu-quick:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) tools/check_gpu.py $(ARGS)

conformance: .venv/.test
	$(BIN)/python tests/array_api/run.py

generate: .venv/.core
	$(BIN)/python tools/declare_methods.py
	$(BIN)/python docs/generate_operators.py

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench $(MODELS) $(if $(shell command -v micromamba),$(PLUGIN))
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]" "$(TORCH)"
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@

$(LAMMPS_ENV)/.ready:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge "lammps=2025.07.22=cpu*openmpi*"
	touch $@

$(PLUGIN): $(LAMMPS_ENV)/.ready $(shell find src -name "*.cpp" -o -name "*.h") | .venv/.core
	$(BIN)/oarlock lammps --lmp $(LAMMPS_ENV)/bin/lmp --output $@

$(MODEL_ENVS)/%/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "$(TORCH)"
	$(@D)/bin/python -m pip install --quiet -e ".[ase,torch]" "$(TORCH)" pytest $(MODELS_$*)
	touch $@
