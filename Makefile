# The tests need regopy, which has no build for Python 3.15. The panel itself runs on both.
VERSION := $(shell cat .python-version)
PYTHON ?= $(shell python$(VERSION) -c 'print("python$(VERSION)")' 2>/dev/null || echo python3)
BIN := .venv/bin

.PHONY: run test test-unit lint format bench faults pins browser servers

run: .venv/.run
	$(BIN)/pilothouse serve $(ARGS)

test: .venv/.dev browser servers
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-unit: .venv/.dev
	$(BIN)/pytest tests/unit $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PILOTHOUSE_DATA_DIR=.cache/lint $(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: .venv/.dev browser
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/.dev
	$(BIN)/python -m tests.faults --faults 200 $(ARGS)

# Pins the latest release of each dependency in pyproject.toml. Needs uv.
PIN := uv pip compile -q --universal --upgrade --no-header --no-annotate \
	--python-version $(VERSION) pyproject.toml
pins:
	$(PIN) -o requirements.txt
	$(PIN) --extra dev -c requirements.txt -o requirements-dev.txt

# As root on Debian, what the tests need is installed, and its servers are not started.
CAN_APT := [ "$$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release
APT := apt-get update -qq && RUNLEVEL=1 SYSTEMD_OFFLINE=1 DEBIAN_FRONTEND=noninteractive \
	apt-get install -y -qq --no-install-recommends

browser: .venv/.dev
	@command -v chromium >/dev/null || \
	if $(CAN_APT); then $(APT) chromium fonts-dejavu-core; else $(BIN)/playwright install chromium; fi

servers:
	@PATH="$$PATH:/usr/sbin"; \
	{ command -v dovecot && command -v nginx && command -v systemd-analyze; } >/dev/null || \
	if $(CAN_APT); then $(APT) dovecot-imapd nginx-light systemd; \
	else echo "Some tests will fail. Install Dovecot 2.3 (dovecot-imapd), nginx and systemd." >&2; fi

.venv/.run: requirements.txt pyproject.toml .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Pilothouse needs Python 3.14 or later. Name one with: make run PYTHON=/path/to/python")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

.venv/.dev: .venv/.run requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
