# The macOS, recipes and weekly jobs have not been run yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Allow the network namespace in which Dask is tested
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - python: "3.11"
            cases: wheel-pip git-uv lowest transformers transformers-4 beside
          - python: "3.14"
            cases: wheel-uv git-pip read-only
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # pip cannot always clone from a shallow repository
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/check-install ${{ matrix.cases }}

  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: scripts/quickstart "$(mktemp -d)"
      - run: scripts/test --quiet

  recipes:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - name: Allow the network namespace in which Ray and Spark run
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test-recipes

  weekly:
    name: newest dependencies
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: scripts/check-install newest
      - run: scripts/setup dev
      - name: Go past the caps, to learn when one can be raised
        run: .venv/bin/python -m pip install --upgrade apache-beam numba datasets
      - run: scripts/test --quiet
