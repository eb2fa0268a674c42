#!/usr/bin/env python3
"""Calls every function of the installed headers with NULL and zero for all arguments, in the recoverable mode.

Each must return, and a recorded message must start with the name of the function that was called.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADERS = ("ggml.h", "ggml-alloc.h", "ggml-backend.h", "ggml-cpu.h", "ggml-opt.h", "ggml-rs.h", "gguf.h")
# These end the process or leave the mode, as they should.
SKIPPED = ("ggml_abort", "ggml_rs_set_recoverable")

PROGRAM = """
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int failures;

static int has_own_name(const char * name) {
    const char * message = ggml_rs_last_error_message();
    if (strcmp(name, "ggml_format_name") == 0) name = "ggml_set_name";  // which it calls
    const int own = !*message || (strncmp(message, name, strlen(name)) == 0 && message[strlen(name)] == ':');
    if (!own) fprintf(stderr, "%s says: %s\\n", name, message);
    return own;
}

#define CALL(name, ...) do { \\
        int status = 1; \\
        if (fork() == 0) { (name)(__VA_ARGS__); _exit(!has_own_name(#name)); } \\
        wait(&status); \\
        if (status != 0) { fprintf(stderr, "FAIL %s, with status %d\\n", #name, status); failures++; } \\
    } while (0)

int main(void) {
    ggml_rs_set_recoverable(true);
    CALLS
    return failures != 0;
}
"""


def zero(parameter: str) -> str:
    by_value = re.fullmatch(r"(struct \w+|ggml_bf16_t) \w+", parameter.strip())
    return f"({by_value[1]}){{0}}" if by_value else "0"


def calls(header: Path) -> Iterator[str]:
    text = re.sub(r"//.*|^#.*", "", header.read_text(), flags=re.MULTILINE)
    for name, parameters in re.findall(r"GGML_API[^;(]*?(\w+)\(([^;]*)\);", text):
        # A function pointer has parameters of its own.
        listed = re.sub(r"\([^()]*\)", "", parameters).split(",")
        if name not in SKIPPED:
            yield f"CALL({name}, {', '.join(zero(each) for each in listed if each.strip() not in ('void', '...'))});"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    prefix = parser.parse_args().prefix.resolve()
    lines = [line for header in HEADERS for line in calls(prefix / "include" / header)]
    source = "".join(f'#include "{header}"\n' for header in HEADERS) + PROGRAM.replace("CALLS", "\n".join(lines))
    link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lggml"]
    with tempfile.TemporaryDirectory() as work:
        compiler = ["cc", "-w", f"-I{prefix}/include", "-x", "c", "-", *link, "-o", "calls"]
        subprocess.run(compiler, input=source, text=True, cwd=work, check=True)
        run = subprocess.run(["./calls"], cwd=work, capture_output=True, text=True, timeout=300, check=False)
    print(run.stderr if run.returncode else f"{len(lines)} functions return")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
