name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15" # only starts dev.py, in which uv provides the other versions
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Lint and test
        if: runner.os == 'Linux'
        run: bash .ci/run
      - name: Install splat-transform
        if: runner.os != 'Linux'
        run: npm install --global "@playcanvas/splat-transform@3.13.1"
      - name: Test
        if: runner.os != 'Linux'
        run: python dev.py test
