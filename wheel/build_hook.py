"""Fills the wheel with what `make install` writes. Make's variables, such as PROFILE, are taken from the environment."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Not the environment's own lib/ and include/: in a conda environment those may hold another ggml.
PRIVATE_PREFIX = "libexec/ggml-rs"


class InstallHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.staging = tempfile.TemporaryDirectory()
        prefix, target = Path(self.staging.name), rust_target()
        install(Path(self.root), prefix, target)
        keep_code_once(prefix / "lib")
        for file in filter(Path.is_file, prefix.rglob("*")):
            if file.parent.name == "bin" and file.stem == "ggml-rs":
                build_data["shared_scripts"][str(file)] = file.name
            else:
                build_data["shared_data"][str(file)] = f"{PRIVATE_PREFIX}/{file.relative_to(prefix).as_posix()}"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub("[-.]", "_", wheel_platform(target))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()


def rust_target() -> str:
    """Empty for Rust's own default. On Windows and macOS that need not be the processor that this Python is for."""
    processor = platform.machine().replace("arm64", "aarch64")
    defaults = {"win32": "x86_64-pc-windows-gnu", "darwin": f"{processor}-apple-darwin"}
    return os.environ.get("GGML_RS_TARGET") or defaults.get(sys.platform, "")


def wheel_platform(target: str) -> str:
    processor = target.partition("-")[0]
    if "-windows-" in target:
        return "win_amd64"
    if "-apple-" in target:
        major, _, minor = os.environ.get("MACOSX_DEPLOYMENT_TARGET", "11").partition(".")
        # Tags name whole versions from macOS 11 on.
        oldest = max(11, int(major) + bool(minor.strip("0.")))
        return f"macosx_{oldest}_0_{processor.replace('aarch64', 'arm64')}"
    if "-linux-" in target:
        return "linux_" + processor.replace("riscv64gc", "riscv64").replace("powerpc", "ppc")
    return sysconfig.get_platform()


def install(source: Path, prefix: Path, target: str) -> None:
    shell = shutil.which("sh")
    if not shell:
        sys.exit("Building ggml-rs needs a POSIX shell, and there is no `sh` on PATH. See docs/building.md.")
    cargo = source / os.environ.get("CARGO_TARGET_DIR", "target")
    paths = source / "cmake/install.sh", prefix, cargo / "library", cargo
    subprocess.run([shell, *map(Path.as_posix, paths)], env={**os.environ, "GGML_RS_TARGET": target}, check=True)


def keep_code_once(lib: Path) -> None:
    """A wheel has no links, and a second copy of libggml-base would be a second state. libggml leads to the first."""
    for name in "libggml", "libggml-base", "libggml-cpu":
        (lib / f"{name}.a").unlink()
    for link in list(filter(Path.is_symlink, lib.iterdir())):
        original = os.readlink(link).replace("libggml-base", "libggml")
        link.unlink()
        shutil.copy(lib / original, link)
