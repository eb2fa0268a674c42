#!/usr/bin/env python3
"""Compares the nodes that two installed ggml libraries build for every constructor and setter of ggml.h.

Plugins read these nodes, and the op tests cannot see a mistake in them, since both of their sides read the node that we
built. Every call that upstream accepts must give the same graph in no more of the arena, but for EXCEPTIONS.
"""

import argparse
import difflib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cpp")


@dataclass(frozen=True)
class Difference:
    """Cases whose graphs differ on purpose. Their results still have upstream's shape."""

    cases: str
    """Matches the start of "form: call"."""
    reason: str
    grows_arena: bool = False
    refuses: bool = False


EXCEPTIONS = (
    Difference(
        r"(plain|unnamed|sliced|transposed): ggml_conv_[123]d(_dw)?\(c, x",
        "with an F32 kernel the convolution is direct, where upstream rounds the input to F16",
    ),
    Difference(
        r"bf16: ggml_conv_\w+\(c, f16",
        "BF16 input is unfolded into F32; upstream asks for F16, and then cannot compute it",
        grows_arena=True,
    ),
    Difference(
        r"(?!f16)\w+: ggml_get_rel_pos",
        "the result has the table's type; upstream calls it F16, and cannot compute F32 and misreads BF16",
        grows_arena=True,
    ),
    Difference(
        r"(sliced|transposed): ggml_set(_[12]d)?(_inplace)?\(",
        "a target that is not contiguous is copied first; upstream builds a node that it cannot compute",
        grows_arena=True,
    ),
)

# Upstream's constructor aborts whatever it is given.
NEVER_ACCEPTED = "ggml_flash_attn_back"
# These return a tensor that exists already.
LOOKUPS = re.compile(r"ggml_get_(first_|next_)?tensor|ggml_graph_\w+")


@dataclass(frozen=True)
class Outcome:
    lines: list[str]

    @property
    def accepted(self) -> bool:
        return bool(self.lines) and self.lines[-1].startswith("arena ")

    @property
    def crashed(self) -> bool:
        return not self.accepted and not self.lines[-1].startswith("refused: ")

    @property
    def graph(self) -> list[str]:
        return self.lines[:-1]

    @property
    def shape(self) -> str:
        return self.lines[-2]

    @property
    def arena(self) -> int:
        return int(self.lines[-1].split()[1])


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout


def build(upstream: Path, program: Path) -> None:
    """Links with no run path, so that the environment alone chooses the library."""
    flags = ["-std=c++17", "-Wall", "-Wextra", f"-I{upstream}/include", f"-L{upstream}/lib"]
    output(os.environ.get("CXX", "c++"), *flags, SOURCE, "-lggml-base", "-o", program)


def run(program: Path, prefix: Path) -> dict[str, Outcome]:
    env = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/lib"}
    if f"{prefix}/lib/libggml-base.so" not in output("ldd", program, env=env):
        sys.exit(f"the program does not load its library from {prefix}/lib")
    cases = (text.splitlines() for text in re.split(r"^== ", output(program, env=env), flags=re.MULTILINE)[1:])
    return {name: Outcome(lines) for name, *lines in cases}


def constructors(header: Path) -> set[str]:
    """The functions that return a tensor or change one."""
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", header.read_text())
    declarations = re.findall(r"GGML_API\s+([\w\s*]*?)\b(ggml_\w+)\s*\(([^)]*)\)", text)
    tensor = re.compile(r"\s*struct ggml_tensor\s*\*")
    changes = (name for result, name, arguments in declarations if tensor.match(result) or tensor.match(arguments))
    return {name for name in changes if not LOOKUPS.fullmatch(name)}


def fault(name: str, ours: Outcome, theirs: Outcome, tally: Counter[str]) -> str | None:
    """What is wrong with one case. Those that pass are counted in `tally`, by the way in which they do."""
    if ours.crashed:
        return "we crash"
    if not theirs.accepted:
        if name.startswith("plain: ") and NEVER_ACCEPTED not in name:
            return "upstream refuses the call, so the case shows nothing"
        tally["only we accept" if ours.accepted else "both refuse"] += 1
        return None
    if ours.accepted and ours.graph == theirs.graph and ours.arena <= theirs.arena:
        tally["the same graph"] += 1
        return None
    excuse = next((each for each in EXCEPTIONS if re.match(each.cases, name)), None)
    if excuse is None or ours.accepted == excuse.refuses:
        return "the graphs differ" if ours.accepted else "we refuse"
    if ours.accepted and ours.shape != theirs.shape:
        return "the shapes differ"
    if ours.accepted and ours.arena > theirs.arena and not excuse.grows_arena:
        return "we use more of the arena"
    tally[excuse.reason] += 1
    return None


def faults(prefix: Path, upstream: Path, tally: Counter[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "constructors")
        build(upstream, program)
        called = set(output("nm", "--dynamic", "--undefined-only", program).split())
        ours, theirs = run(program, prefix), run(program, upstream)
    declared = constructors(upstream / "include/ggml.h")
    print(f"{len(declared)} constructors and setters, {len(theirs)} cases")
    yield from (f"{name} is never called" for name in sorted(declared - called))
    for name, expected in theirs.items():
        if problem := fault(name, ours[name], expected, tally):
            diff = difflib.ndiff(expected.lines, ours[name].lines)
            yield "\n    ".join([f"{name}: {problem}", *(line for line in diff if line[0] in "+-")])
    yield from (f"no case needs the exception {each.cases}" for each in EXCEPTIONS if not tally[each.reason])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="where ggml-rs is installed")
    parser.add_argument("upstream", type=Path, help="where ggml 1.0 is installed")
    arguments = parser.parse_args()
    tally: Counter[str] = Counter()
    found = list(faults(arguments.prefix.resolve(), arguments.upstream.resolve(), tally))
    for problem in found:
        print("FAIL", problem)
    for how, count in tally.most_common():
        print(f"{count:5}  {how}")
    print(f"{len(found):5}  failed")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
