"""Fills the wheel with what `make install` writes. Make's variables, such as PROFILE, are taken from the environment."""

import shutil
import subprocess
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
        prefix, command = Path(self.staging.name, "prefix"), Path(self.staging.name, "ggml-rs")
        subprocess.run(["make", "install", f"PREFIX={prefix}", "DESTDIR="], cwd=self.root, check=True)
        (prefix / "bin/ggml-rs").rename(command)
        keep_code_once(prefix / "lib")
        build_data["shared_scripts"][str(command)] = command.name
        for file in filter(Path.is_file, prefix.rglob("*")):
            build_data["shared_data"][str(file)] = f"{PRIVATE_PREFIX}/{file.relative_to(prefix)}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()


def keep_code_once(lib: Path) -> None:
    """A wheel has no links, and a second copy of libggml-base would be a second state. libggml.so.1 leads to it."""
    for archive in lib.glob("*.a"):
        archive.unlink()
    for name, target in ("libggml", "libggml"), ("libggml-base", "libggml"), ("libggml-cpu", "libggml-cpu"):
        (lib / f"{name}.so").unlink()
        shutil.copy(lib / f"{target}.so.1", lib / f"{name}.so")
