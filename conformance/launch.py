"""What the groups of `installed` share: running a program bare or under the command, which its first argument names."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from hosts import KIT, Host, from_npm

HERE = Path(__file__).resolve().parent
LAUNCHER = Path(*sys.argv[1:2]).resolve() / "bin/ggml-rs"
MODELS, WORK = KIT / "models", KIT / "log/guest"
BUILDS = os.environ.get("BUILDS", "6191 7700 9222").split()
# These carry ggml 0.19 and 0.29.
NPM = os.environ.get("NPM", "3.20.0 3.22.3").split()
SMALL, WHISPER, SPEECH = MODELS / "smollm2-Q8_0.gguf", MODELS / "whisper-tiny.bin", KIT / "src/whisper/samples/jfk.wav"
PROMPT = "The capital of France is"
HEAVY = "MUL_MAT FLASH_ATTN_EXT|SOFT_MAX"
# A name, whether the check passed or None if it cannot run here, and a detail or the reason.
Checks = Iterator[tuple[str, bool | None, str]]
Word = str | Path

NODE = f"""import {{getLlama, LlamaCompletion}} from "node-llama-cpp";
const llama = await getLlama({{gpu: false, build: "never", skipDownload: true, maxThreads: 2}});
const context = await (await llama.loadModel({{modelPath: "{SMALL}"}})).createContext({{contextSize: 256}});
console.log(await new LlamaCompletion({{contextSequence: context.getSequence()}}).generateCompletion("{PROMPT}", {{maxTokens: 8}}));
"""
GREEDY: list[Word] = ["-m", SMALL, "-p", PROMPT, *"-n 8 --temp 0 -no-cnv -t 2".split()]


def info(item: str) -> str:
    return subprocess.run([LAUNCHER, "info", item], check=True, capture_output=True, text=True).stdout.strip()


def log_of(name: str) -> Path:
    return WORK / f"{name.replace(' ', '_')}.log"


def bare(log: str, *command: Word) -> str | None:
    """The output, or None if the program failed."""
    log_of(log).unlink(missing_ok=True)
    try:
        done = subprocess.run(command, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", cwd=WORK, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        log_of(log).write_text(str(error))
        return None
    log_of(log).write_text(done.stdout + done.stderr)
    return None if done.returncode else done.stdout + done.stderr


def profiled(log: str, *command: Word, ops: str = HEAVY) -> str:
    """The output, or nothing unless the program ran those ops on ggml-rs."""
    text = bare(log, "env", "GGML_RS_PROFILE=1", *command) or ""
    return text if all(re.search(op, text.partition("GFLOP/s")[2]) for op in ops.split()) else ""


def launched(log: str, *command: Word, ops: str = HEAVY) -> str:
    return profiled(f"{log} launched", LAUNCHER, "run", *command, ops=ops)


def compiled(source: str, host: Host, libraries: str, *flags: Word) -> Path:
    """A program of guest/, in a folder with the host's CPU plugins."""
    folder = WORK / f"{Path(source).stem}-{host.name.replace(' ', '-')}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for plugin in host.plugins():
        (folder / plugin.name).symlink_to(plugin)
    link: list[Word] = [*map(host.library, libraries.split()), f"-Wl,-rpath,{host.libraries},--allow-shlib-undefined", "-lm"]
    compiler = "c++" if source.endswith(".cpp") else "cc"
    subprocess.run([compiler, "-w", HERE / "guest" / source, *(f"-I{f}" for f in host.headers), *flags, *link, "-o", folder / "program"], check=True)
    return folder / "program"


def node_program(version: str) -> list[Word]:
    (script := from_npm(version) / "complete.mjs").write_text(NODE)
    return ["node", script]
