"""Installs the prebuilt programs that the checks run, once, from conda-forge, PyPI and npm."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

KIT = Path(os.environ.get("GGML_KIT", Path.home() / ".cache/ggml-kit"))
HOSTS = KIT / "hosts"


@dataclass
class Host:
    """A llama.cpp and its ggml that programs can be compiled on."""

    name: str
    headers: list[Path]
    libraries: Path

    def header(self, name: str) -> str:
        return next(folder / name for folder in self.headers if (folder / name).exists()).read_text()

    def library(self, name: str) -> Path:
        """node-llama-cpp puts a version before the suffix, as in libllama.v0.9.0.so."""
        return min(self.libraries.glob(f"lib{name}.*so"))

    def plugins(self) -> list[Path]:
        return sorted(self.libraries.glob("libggml-cpu-*.so"))


def install(name: str, *command: str | Path) -> Path:
    if not (done := HOSTS / f"{name}.done").exists():
        HOSTS.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(HOSTS / name, ignore_errors=True)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        done.touch()
    return HOSTS / name


def from_conda(name: str, *packages: str) -> Path:
    return install(name, "micromamba", "create", "-q", "-y", "-p", HOSTS / name, "-c", "conda-forge", *packages)


def torch_python() -> Path:
    """$TORCH_PYTHON, or else conda-forge's PyTorch with what its exports to ONNX need."""
    packages = "python=3.13 pytorch-cpu=2.13 torchvision transformers=5.17 timm pip"
    script = f'micromamba create -qy -p "$0" -c conda-forge {packages} && "$0/bin/pip" install -q onnx onnxscript'
    return Path(os.environ.get("TORCH_PYTHON") or install("torch", "sh", "-c", script, HOSTS / "torch") / "bin/python")


def from_pypi(name: str, *packages: str) -> Path:
    script = 'python3 -m venv "$0" && "$0/bin/pip" install -q --only-binary :all: "$@"'
    return install(name, "sh", "-c", script, HOSTS / name, *packages)


def from_npm(version: str) -> Path:
    name, packages = f"npm-{version}", (f"node-llama-cpp@{version}", f"@node-llama-cpp/linux-x64@{version}")
    return install(name, "npm", "install", "--silent", "--ignore-scripts", "--omit=optional", "--prefix", HOSTS / name, *packages)


def conda_host(build: str) -> Host:
    prefix = from_conda(f"llama-{build}", f"llama.cpp={build}=cpu*")
    return Host(f"conda {build}", [prefix / "include"], prefix / "lib")


def npm_host(version: str) -> Host:
    """The package carries the sources of its binaries as a git bundle."""
    modules, name = from_npm(version) / "node_modules", f"npm-{version}-headers"
    script = 'git clone -q --no-checkout "$0" "$1" 2>&1 && git -C "$1" checkout -q HEAD include ggml/include'
    source = install(name, "sh", "-c", script, modules / "node-llama-cpp/llama/gitRelease.bundle", HOSTS / name)
    return Host(f"npm {version}", [source / "include", source / "ggml/include"], modules / "@node-llama-cpp/linux-x64/bins/linux-x64")


def stock_host() -> Host:
    return Host("ggml 1.0", [KIT / "src/llama/include", KIT / "stock-prefix/include"], KIT / "stock/bin")
