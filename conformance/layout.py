#!/usr/bin/env python3
"""Compares the headers and layouts of an installed ggml-rs with upstream's.

    layout.py PREFIX UPSTREAM_PREFIX [UPSTREAM_SOURCE]

One program, built on each set of headers, prints every public size, offset, field type, enumerator, macro value and
prototype. The internal headers, and the Rust structs that plugins use, are checked against UPSTREAM_SOURCE, the `ggml`
folder of upstream's tree, which by default is where the kit keeps it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADERS = ["ggml.h", "ggml-alloc.h", "ggml-backend.h", "ggml-cpu.h", "ggml-opt.h", "gguf.h"]
# Upstream's ggml-openvino.h is left out, since it does not compile as C.
HEADERS += [f"ggml-{plugin}.h" for plugin in "blas cann cuda metal rpc sycl virtgpu vulkan webgpu zendnn".split()]
INTERNAL_HEADERS = ["ggml-impl.h", "ggml-backend-impl.h", "ggml-quants.h"]

# Macros that stand for keywords or statements. They must exist; c_tests/macros.c checks what they do.
WITHOUT_VALUE = re.compile(r"_API$|_NORETURN$|_RESTRICT$|_LOCALS")

# The structs of ggml-backend-impl.h, and their names in src/backend/vtable.rs.
VTABLES = {
    "ggml_backend_buffer_type_i": "BufferTypeSlots",
    "ggml_backend_buffer_type": "BufferTypeObject",
    "ggml_backend_buffer_i": "BufferSlots",
    "ggml_backend_buffer": "BufferObject",
    "ggml_backend_graph_optimize_params": "OptimizeParams",
    "ggml_backend_i": "BackendSlots",
    "ggml_backend": "BackendObject",
    "ggml_backend_event": "EventObject",
    "ggml_backend_device_i": "DeviceSlots",
    "ggml_backend_device": "DeviceObject",
    "ggml_backend_reg_i": "RegistrationSlots",
    "ggml_backend_reg": "RegistrationObject",
}

PROBE = """
#include <cstddef>
#include <cxxabi.h>
#include <iostream>
#include <typeinfo>
template <typename T> const char * spelt() { return abi::__cxa_demangle(typeid(T).name(), nullptr, nullptr, nullptr); }
#define SIZE(...) sizeof(__VA_ARGS__) << " bytes, aligned to " << alignof(__VA_ARGS__)
"""

# What is compared, the identifiers that it needs, and a C++ expression that prints it.
Fact = tuple[str, set[str], str]
# What was compared, and how ours differs.
Results = Iterator[tuple[str, str | None]]


def output(*command: str | Path, source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def preprocess(headers: list[str], *folders: Path) -> tuple[str, dict[str, bool]]:
    """The declarations that come from `folders`, and their macros with whether each takes arguments."""
    includes = "".join(f'#include "{header}"\n' for header in headers)
    flags = [f"-I{folder}" for folder in folders]
    code, macros, inside = [], {}, False
    for line in output("cc", "-E", "-dD", "-DGGML_RS_NO_COMPAT", *flags, "-x", "c", "-", source=includes).splitlines():
        if marker := re.match(r'# \d+ "(.*?)"', line):
            inside = Path(marker[1]).parent in folders
        elif inside and (macro := re.match(r"#define (\w+)(\(?)", line)):
            macros[macro[1]] = bool(macro[2])
        elif inside and not line.startswith("#"):
            code.append(line)
    return " ".join(code), macros


def declarations(code: str) -> Iterator[str]:
    """Splits at the semicolons outside braces, and leaves out functions that have bodies."""
    depth = start = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0 and mark[0] == ";":
            yield code[start : mark.start()].strip()
            start = mark.end()
        elif depth == 0 and re.match(r"[^{]*\) *\{", code[start : mark.end()]):
            start = mark.end()


def body(declaration: str) -> str:
    return declaration[declaration.index("{") + 1 : declaration.rindex("}")]


def declared_name(declaration: str) -> str:
    bare = re.sub(r"\{.*\}|\[.*?\]|__attribute__ *\(\(.*?\)\)\)", " ", declaration).split("=")[0]
    found = re.search(r"\( *\* *(\w+) *\)", bare) or re.search(r"(\w+) *(\(|$)", bare.strip())
    assert found, declaration
    return found[1]


def fields(declaration: str) -> Iterator[str]:
    """The members of a struct, with those of an unnamed inner struct as `outer.inner`."""
    for member in declarations(body(declaration)):
        if member.endswith("}"):
            yield from fields(member)
            continue
        name = declared_name(member)
        yield from (f"{name}.{inner}" for inner in fields(member)) if "{" in member else [name]


def facts(code: str, macros: dict[str, bool]) -> Iterator[Fact]:
    for macro, takes_arguments in macros.items():
        yield f"macro {macro}", {macro}, '"defined"' if takes_arguments or WITHOUT_VALUE.search(macro) else f"({macro})"
    for declaration in declarations(code):
        if "_Static_assert" in declaration:
            continue
        tagged = re.match(r"(struct|enum) (\w+) *(\{|$)", declaration)
        if tagged and not tagged[3]:
            yield declaration, {tagged[2]}, '"declared"'
            continue
        name = tagged[2] if tagged else declared_name(declaration)
        spelling = f"{tagged[1]} {name}" if tagged else name
        if "{" not in declaration:
            is_type = declaration.startswith("typedef")
            yield name, {name}, f"spelt<{name if is_type else f'decltype({name})'}>()"
            continue
        yield spelling, {name}, f'spelt<{spelling}>() << ", " << SIZE({spelling})'
        if declaration.startswith("enum"):
            for enumerator in re.findall(r"(?:^|,) *(\w+)", body(declaration)):
                yield enumerator, {enumerator}, f'spelt<decltype({enumerator})>() << " " << (long){enumerator}'
            continue
        for field in fields(declaration):
            place = f'spelt<decltype((({spelling} *)0)->{field})>() << " at " << offsetof({spelling}, {field})'
            yield f"{spelling}: {field}", {name, *field.split(".")}, place


def identifiers(headers: list[str], *folders: Path) -> set[str]:
    code, macros = preprocess(headers, *folders)
    return set(re.findall(r"\w+", code)) | set(macros)


def measure(wanted: list[Fact], headers: list[str], folders: list[Path], work: Path) -> list[str]:
    includes = "".join(f'#include "{header}"\n' for header in headers)
    lines = "".join(f"std::cout << {expression} << '\\n';\n" for _, _, expression in wanted)
    flags = ["-std=c++17", "-O1", "-w", "-DGGML_RS_NO_COMPAT", *(f"-I{folder}" for folder in folders), "-x", "c++", "-"]
    output("c++", *flags, "-o", work / "probe", source=f"{includes}{PROBE}int main() {{\n{lines}}}\n")
    return output(work / "probe").splitlines()


def differences(wanted: list[Fact], headers: list[str], ours: list[Path], theirs: list[Path], work: Path) -> Results:
    for (name, _, _), a, b in zip(wanted, *(measure(wanted, headers, folders, work) for folders in (ours, theirs)), strict=True):
        yield name, None if a == b else f"\n    ours:     {a}\n    upstream: {b}"


def public_layouts(ours: Path, theirs: Path, work: Path) -> Results:
    """Each fact of upstream's headers, and how ours differs."""
    known = identifiers(HEADERS, ours)
    present = []
    for fact in facts(*preprocess(HEADERS, theirs)):
        if fact[1] <= known:
            present.append(fact)
        else:
            yield fact[0], "missing"
    yield from differences(present, HEADERS, [ours], [theirs], work)

    for header in HEADERS:
        needed = {name for _, names, _ in facts(*preprocess([header], theirs)) for name in names}
        elsewhere = (needed & known) - identifiers([header], ours)
        yield header, f"does not bring in {', '.join(sorted(elsewhere))}" if elsewhere else None


def internal_layouts(include: Path, source: Path, work: Path) -> Results:
    """Ours hold only a part of upstream's internals, so this starts from what ours declare."""
    ours, theirs = [include / "ggml-internal", include], [source / "src", source / "include"]
    public = identifiers(HEADERS, include)
    declared = [fact for fact in facts(*preprocess(INTERNAL_HEADERS, *ours)) if not fact[1] <= public and "GGML_RS" not in fact[0]]
    yield from differences(declared, INTERNAL_HEADERS, ours, theirs, work)


def vtables(source: Path) -> Results:
    """The order of the fields, which fixes the layout: each takes one word, or is such a struct itself."""
    code, _ = preprocess(["ggml-backend-impl.h"], source / "src", source / "include")
    rust = (HERE.parent / "src/backend/vtable.rs").read_text()
    structs = {found[1]: text for text in declarations(code) if (found := re.match(r"struct (\w+) *\{", text))}
    for tag, name in VTABLES.items():
        found = re.search(rf"#\[repr\(C\)\]\n(?:#.*\n)*pub struct {name} \{{((?s:.*?))\n\}}", rust)
        ours, theirs = re.findall(r"(?m)^    pub (\w+):", found[1] if found else ""), list(fields(structs[tag]))
        yield f"struct {tag}", None if ours == theirs else f"\n    ours:     {ours}\n    upstream: {theirs}"


def live_objects(prefix: Path, source: Path, work: Path) -> Results:
    """Graphs and backend objects of our library, read through upstream's internal headers."""
    lib = prefix / "lib"
    link: list[str | Path] = [lib / "libggml-base.so.1", f"-Wl,-rpath,{lib}", "-Wl,--disable-new-dtags", "-lm"]
    output("cc", "-w", f"-I{source}/include", f"-I{source}/src", HERE / "layout_live.c", *link, "-o", work / "live")
    for line in output(work / "live").splitlines():
        held, claim = line.split(" ", 1)
        yield claim, None if held == "1" else "does not hold"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("upstream_prefix", type=Path)
    parser.add_argument("upstream_source", type=Path, nargs="?")
    arguments = parser.parse_args()
    prefix, upstream = arguments.prefix.resolve(), arguments.upstream_prefix.resolve()
    source = (arguments.upstream_source or upstream.parent / "src/llama/ggml").resolve()

    passed = failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        public = public_layouts(prefix / "include", upstream / "include", work)
        for group in public, internal_layouts(prefix / "include", source, work), vtables(source), live_objects(prefix, source, work):
            for name, difference in group:
                if difference:
                    print(f"FAIL {name}: {difference}", flush=True)
                passed, failed = passed + (not difference), failed + bool(difference)
    print(f"{passed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
