"""The groups of `installed` for `ggml-rs check` and `enable`, the status line, BLAS and the quantizers."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hosts import KIT, Host, conda_host, from_conda, npm_host
from launch import (
    BUILDS,
    GREEDY,
    HERE,
    LAUNCHER,
    MODELS,
    NPM,
    SMALL,
    WORK,
    Checks,
    Word,
    bare,
    compiled,
    info,
    launched,
    log_of,
    node_program,
    profiled,
)

FLOATS = MODELS / "smollm2-f16.gguf"
SERVED = "is the CPU backend of"


def conda_program(name: str) -> Path:
    return conda_host(BUILDS[-1]).libraries.parent / "bin" / name


def checked(log: str, *command: Word) -> tuple[int, dict[str, Any]]:
    """The status and the report of a command that starts with `ggml-rs check --json`."""
    done = subprocess.run(command, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=WORK, timeout=900)
    log_of(log).write_text(done.stdout + done.stderr)
    return done.returncode, json.loads(done.stdout or "{}")


def agrees(status: int, report: dict[str, Any]) -> bool:
    """Speed is not judged, since the machine may be busy."""
    return status in (0, 3) and report["compared_nodes"] > 500 and report["with"]["single_tokens"]["graphs"] > 0


def verdicts() -> Checks:
    """On the real library, and on one that is broken on purpose."""
    program: list[Word] = ["check", "--json", conda_program("llama-completion"), *GREEDY]
    status, report = checked("check", LAUNCHER, *program)
    yield "llama-completion agrees", agrees(status, report), report.get("reason", "")
    status, report = checked("check node", LAUNCHER, *program[:2], *node_program(NPM[-1]))
    yield "node-llama-cpp agrees", agrees(status, report), report.get("reason", "")
    status, report = checked("check portable", "env", "GGML_RS_SIMD=portable", LAUNCHER, *program)
    yield "without AVX2 we step aside", status == 4 and "slower" in report["reason"], ""

    broken, real = WORK / "broken", WORK / "real"
    shutil.rmtree(real, ignore_errors=True)
    (real / "bin").mkdir(parents=True)
    shutil.copy(LAUNCHER, real / "bin")
    for folder in "lib", "include":
        (real / folder).symlink_to(info(folder))
    subprocess.run([HERE.parent / "c_tests/command/break", real, broken], check=True)
    for fault, wanted, words in ("wrong", 1, "RMS_NORM"), ("fatal", 1, "only with ggml-rs"), ("slow", 3, "agree, but"):
        status, report = checked(f"check {fault}", "env", f"BROKEN={fault}", broken / "bin/ggml-rs", *program)
        found = str(report.get("first_difference") or report.get("reason"))
        yield f"a library that is {fault}", status == wanted and words in found, found[:100]


def contents(folder: Path) -> list[tuple[Path, int]]:
    return sorted((path, path.lstat().st_mtime_ns) for path in folder.rglob("*") if not path.is_dir()) + [(path, 0) for path in sorted(folder.rglob("*"))]


def enabled_and_disabled(name: str, place: Path, *command: Word, options: tuple[str, ...] = ()) -> Checks:
    before = contents(place)
    try:
        is_enabled = bare(f"{name} enable", LAUNCHER, "enable", *options, place)
        yield f"{name} uses us once enabled", bool(is_enabled) and SERVED in profiled(f"{name} enabled", *command), ""
        yield f"{name} has one guest when launched too", launched(f"{name} enabled", *command).count(SERVED) == 1, ""
        text = profiled(f"{name} turned off", "GGML_RS_DISABLE=1", *command, ops="")
        yield f"{name} can be turned off", "GGML_RS_DISABLE is set" in text and "GFLOP/s" not in text, ""
    finally:
        bare(f"{name} disable", LAUNCHER, "disable", place)
    is_restored, after = contents(place) == before, bare(f"{name} disabled", *command)
    yield f"{name} is unchanged once disabled", is_restored and after is not None and "ggml-rs:" not in after, ""


def enable() -> Checks:
    node = node_program(NPM[-1])
    yield from enabled_and_disabled("node-llama-cpp", Path(node[1]).parent / "node_modules", *node)
    environment = conda_program("").parent
    yield from enabled_and_disabled("a conda environment", environment, "micromamba", "run", "-p", environment, "llama-completion", *GREEDY)


def laid_out_as_ollama(host: Host) -> tuple[Path, list[Word]]:
    """lib/ollama holds the server, its libraries and the CPU plugins. A parent starts it, and passes its environment on."""
    root = WORK / f"ollama-{host.name.replace(' ', '-')}"
    shutil.rmtree(root, ignore_errors=True)
    server = compiled("logits.c", host, "llama ggml")
    folder = Path(shutil.copytree(host.libraries, root / "lib/ollama"))
    shutil.copy(server, folder / "llama-server")
    return root, ["sh", "-c", 'LD_LIBRARY_PATH="${0%/*}" "$0" "$@"; exit', folder / "llama-server", SMALL, "logits.bin"]


def ollama_layout() -> Checks:
    """Ollama 0.30 and later is not at hand. These plugin builds of llama.cpp are of the same months."""
    for host in map(npm_host, ("3.20.0", "3.21.1", "3.22.3")):
        (root, serve), name = laid_out_as_ollama(host), f"{host.name} as Ollama lays it out"
        yield f"{name}, launched", SERVED in launched(name, *serve), ""
        yield from enabled_and_disabled(name, root, *serve, options=("--copy",))
        shutil.rmtree(root)


def blas() -> Checks:
    """The host's BLAS backend would get the products of a long prompt on float weights."""
    command: list[Word] = [conda_program("llama-bench"), "-m", FLOATS, *"-p 64 -n 0 -r 1 -t 2 -ngl 0".split()]
    _, report = checked("check blas", LAUNCHER, "check", "--json", *command)
    counts = [report[way]["batches"]["graphs"] for way in ("without", "with")]
    yield "its products are ours", report["host_share"] == 0 and counts[0] > 100 * counts[1] > 0, f"{counts[0]} splits without us, {counts[1]} with us"


def quantize() -> Checks:
    """The command gives the bytes of the whole library, which are not the host's."""
    files = {way: WORK / f"{way}.gguf" for way in ("launched", "whole", "bare")}
    stock = KIT / "stock/bin/llama-quantize"
    ways: dict[str, list[Word]] = {"launched": [LAUNCHER, "run", stock], "whole": [HERE / "with", info("lib"), stock.name], "bare": [stock]}
    texts = {way: bare(f"quantize {way}", *command, FLOATS, files[way], "IQ4_XS", "2") or "" for way, command in ways.items()}
    lines = re.findall(r"ggml-rs: .*", texts["launched"])
    is_ours = all(texts.values()) and files["launched"].read_bytes() == files["whole"].read_bytes() != files["bare"].read_bytes()
    yield "llama-quantize", is_ours and len(lines) == 1 and "quantizes for" in lines[0], ""

    text = bare("quantize conda", LAUNCHER, "run", conda_program("llama-quantize"), FLOATS, files["launched"], "Q4_K_M", "2") or ""
    completed = bare("quantized by us", conda_program("llama-completion"), "-m", files["launched"], *GREEDY[2:]) or ""
    yield "an older host reads what we write for it", "quantizes for" in text and "Paris" in completed, ""
    for file in files.values():
        file.unlink(missing_ok=True)


def status() -> Checks:
    python = from_conda("llama-cpp-python", "llama-cpp-python=0.3.16", "llama.cpp=*=cpu*") / "bin/python"
    script = f"import llama_cpp; llama_cpp.Llama('{SMALL}', verbose=False, n_ctx=64)('Hello', max_tokens=2)"
    yield "llama-cpp-python with verbose=False", launched("silenced", python, "-c", script).count(SERVED) == 1, ""
    bare("import error", LAUNCHER, "run", python, "-c", "import absent_module")
    yield "an import error", "it ended before we met a ggml" in log_of("import error").read_text(), ""
    text = bare("no graph", LAUNCHER, "run", conda_program("llama-completion"), "--list-devices") or ""
    yield "a program that computes nothing", "did not use its CPU backend" in text and SERVED not in text, ""
