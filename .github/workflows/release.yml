# A tag such as v1.0.0 makes a draft of a release. CONTRIBUTING.md says what to do with it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  native:
    strategy:
      matrix:
        include:
          # An archive needs the glibc that it was built on, so these are the oldest runners.
          - { runner: ubuntu-22.04, targets: wheel dist sdist }
          - { runner: ubuntu-22.04-arm, targets: wheel dist }
          - { runner: macos-15, targets: wheel dist }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make ${{ matrix.targets }}
      - run: make test-pip PACKAGE='target/wheel/*.whl'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            target/wheel/*.whl
            target/wheel/*.tar.gz
            target/release/*.tar.gz

  windows:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Unlike Ubuntu's, this MinGW uses the C runtime that MSVC's programs do.
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: mingw
          create-args: -c conda-forge gxx_impl_win-64=15.2.0
      - run: rustup target add x86_64-pc-windows-gnu
      - run: make wheel dist GGML_RS_TARGET=x86_64-pc-windows-gnu CC=x86_64-w64-mingw32-gcc NM=x86_64-w64-mingw32-nm
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: |
            target/wheel/*.whl
            target/*/release/*.tar.gz

  on-windows:
    needs: windows
    runs-on: windows-2025
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: msys2/setup-msys2@v2
        with:
          path-type: inherit
          install: make
      - uses: actions/download-artifact@v5
        with:
          name: windows
          path: target
      - run: make test-pip PYTHON=python PACKAGE='target/wheel/*.whl'

  draft:
    needs: [native, on-windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: files
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag files/wheel/* files/release/* files/*/release/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
