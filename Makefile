PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
INPUTS := pyproject.toml constraints.txt $(wildcard systemd/* slurm/*)
TORCH := torch==2.13.0
OLD_TORCH := pytorch=2.4.1=cpu_generic*
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)
KUBERNETES := $(CACHE)/railwatch-kubernetes

.PHONY: run demo bytecode test test-vm test-hosts test-install chaos kubernetes rocm-smi slurm lint torch old-torch bench bench-vm protos codes examples screenshot pins

run: $(VENV)/has-package
	$(BIN)/railwatch up $(ARGS)

demo: $(VENV)/has-package
	$(BIN)/railwatch demo $(ARGS)

# The tests start hundreds of processes. Where Python may not write bytecode, as in many containers, each
# would spend up to a third of its start on compiling the package, and each worker would compile every test.
# An error in the collection is left for the real run to report.
bytecode: $(VENV)/has-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only >/dev/null & \
	$(BIN)/python -m compileall -q core agent monitor tui && wait

# Much of the time goes on waiting for heartbeats, so there are more workers than a small machine has cores.
test: bytecode
	$(BIN)/pytest --quiet --numprocesses 6 --dist worksteal $(ARGS)

test-vm: $(VENV)/has-test
	$(BIN)/pytest --quiet -m vm $(ARGS)

# ARGS may select tests of only one of the two kinds. Status 5 says that none was selected.
test-hosts: bytecode
	$(BIN)/pytest --quiet -m 'hosts and waits' --numprocesses 4 --dist worksteal $(ARGS) $(if $(ARGS),|| test $$? = 5)
	$(BIN)/pytest --quiet -m 'hosts and not waits' $(ARGS) $(if $(ARGS),|| test $$? = 5)

chaos: bytecode
	RAILWATCH_CHAOS_ROUNDS=23 $(BIN)/pytest --quiet -rP -m hosts tests/chaos -k no_alert $(ARGS)

# For the tests on Kubernetes. The version is pinned because later kubelets refuse cgroup v1 by default.
kubernetes:
	$(KUBERNETES)/bin/kubelet --version 2>/dev/null | grep -qF v1.34. || { rm -rf $(KUBERNETES) && \
		micromamba create --quiet --yes --prefix $(KUBERNETES) --channel conda-forge \
		etcd kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm; }

# For the test that compares the AMD collector with AMD's own tool.
rocm-smi:
	test -x $(CACHE)/railwatch-rocm-smi/bin/rocm-smi || micromamba create --quiet --yes \
		--prefix $(CACHE)/railwatch-rocm-smi --channel conda-forge rocm-smi=7.0.2

# A newer Slurm than Debian 12 has.
slurm:
	tests/support/build-slurm.sh $(CACHE)/railwatch-slurm

test-install: $(VENV)/has-test
	$(BIN)/pytest --quiet -m install $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/python scripts/generate_protos.py --check
	$(BIN)/python scripts/generate_codes.py --check

protos: $(VENV)/has-lint
	$(BIN)/python scripts/generate_protos.py

codes: $(VENV)/has-package
	$(BIN)/python scripts/generate_codes.py

examples: $(VENV)/has-package
	$(BIN)/python scripts/render_examples.py

# Every one is run, even after one has missed its target. The footprint's has no network, since
# nvitop-exporter looks for a route to find its own address.
bench: $(VENV)/has-test .venv-peers/has-peers torch kubernetes
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/python -m bench.agent_footprint'; missed=$$?; \
	for name in alert_latency topology_load fabric_sweep hot_loop culprits lease_stall job_summary job_why report kubernetes scale reconnect soak; do \
		$(BIN)/python -m bench.$$name || missed=1; \
	done; exit $$missed

bench-vm: $(VENV)/has-test
	$(BIN)/python -m bench.perftest_peer

screenshot: $(VENV)/has-test torch
	$(BIN)/python -m scripts.screenshot docs/pictures

# torch gets an environment of its own, as a training job's would have.
torch: .venv-torch/has-torch

# torch 2.4, whose rendezvous store differs from today's. Its wheel would bring several GB of CUDA.
old-torch:
	test -x $(CACHE)/railwatch-old-torch/bin/torchrun || micromamba create --quiet --yes \
		--prefix $(CACHE)/railwatch-old-torch --channel conda-forge python=3.11 '$(OLD_TORCH)'

.venv-torch/has-torch:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet $(TORCH)
	touch $@

.venv-peers/has-peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet HolisticTraceAnalysis==0.5.0 nvitop-exporter==1.7.2
	touch $@

pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet '.[test,lint]'
	echo '# The versions that the project is tested with. Renew them with `make pins`.' > constraints.txt
	build/pins/bin/python -m pip freeze --exclude railwatch >> constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Railwatch needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/has-package: $(INPUTS) | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/has-%: $(INPUTS) | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@
