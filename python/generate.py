"""Writes ggml_rs/_prototypes.py from the headers. `make headers` runs it, and a test checks that the file is current."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

HERE = Path(__file__).resolve().parent
INCLUDE, TARGET = HERE.parent / "include", HERE / "ggml_rs/_prototypes.py"
HEADERS = ("ggml.h", "ggml-alloc.h", "ggml-backend.h", "ggml-cpu.h", "ggml-opt.h", "ggml-rs.h", "gguf.h")
# The parser cannot read the system's own headers, so they are left empty and their types are declared here.
SYSTEM_HEADERS = ("stdbool.h", "stddef.h", "stdint.h", "stdio.h")
SYSTEM_TYPES = {
    **{f"{sign}int{bits}_t": f"c.c_{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "c.c_bool",
    "size_t": "c.c_size_t",
    "ptrdiff_t": "c.c_ssize_t",
    "FILE": "None",
}
C_TYPES = {
    "void": "None",
    "unsigned int": "c.c_uint",
    **{name: f"c.c_{name}" for name in ("char", "int", "float", "double")},
}


def preprocessed(*options: str) -> str:
    source = "".join(f"typedef int {name};\n" for name in SYSTEM_TYPES) + "".join(f'#include "{h}"\n' for h in HEADERS)
    with tempfile.TemporaryDirectory() as empty:
        for name in SYSTEM_HEADERS:
            Path(empty, name).touch()
        command = [
            "cc",
            "-E",
            "-P",
            "-undef",
            "-nostdinc",
            "-DGGML_RS_NO_COMPAT",
            f"-I{empty}",
            f"-I{INCLUDE}",
            *options,
        ]
        return subprocess.run(
            [*command, "-xc", "-"], input=source, text=True, stdout=subprocess.PIPE, check=True
        ).stdout


def macros() -> dict[str, str]:
    """Those that are a number or a string."""
    text = preprocessed("-dM").replace("INT64_MIN", str(-(2**63)))
    return dict(sorted(re.findall(r'^#define (GG\w+) \(?(-?\d\w*|".*")\)?$', text, re.MULTILINE)))


def number(node: Any) -> int:
    return -number(node.expr) if isinstance(node, c_ast.UnaryOp) else int(node.value, 0)


class Translator:
    def __init__(self, tree: Any) -> None:
        self.aliases = {node.name: node.type for node in tree.ext if isinstance(node, c_ast.Typedef)}
        self.constants = macros()
        self.structs: list[str] = []
        self.definitions: list[str] = []
        self.functions: dict[str, str] = {}
        for node in tree.ext:
            self.declare(node)

    def declare(self, node: Any) -> None:
        inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(inner, c_ast.Enum) and inner.values:
            value = -1
            for each in inner.values.enumerators:
                value = number(each.value) if each.value else value + 1
                self.constants[each.name] = str(value)
        elif isinstance(inner, c_ast.Struct) and inner.decls:
            self.structs.append(inner.name)
            fields = "".join(f'    ("{field.name}", {self.ctype(field.type)}),\n' for field in inner.decls)
            self.definitions.append(f"{inner.name}._fields_ = [\n{fields}]")
        elif isinstance(inner, c_ast.FuncDecl):
            self.functions[node.name] = f"({self.signature(inner, self.ctype(inner.type))},)"
        elif isinstance(inner, c_ast.PtrDecl) and isinstance(inner.type, c_ast.FuncDecl):
            self.definitions.append(f"{node.name} = {self.ctype(inner)}")

    def resolved(self, node: Any) -> Any:
        """The type behind any typedefs."""
        if isinstance(node, c_ast.TypeDecl):
            return self.resolved(node.type)
        if isinstance(node, c_ast.IdentifierType) and node.names[0] in self.aliases.keys() - SYSTEM_TYPES.keys():
            return self.resolved(self.aliases[node.names[0]])
        return node

    def ctype(self, node: Any) -> str:
        node = self.resolved(node)
        if isinstance(node, c_ast.IdentifierType):
            return (SYSTEM_TYPES | C_TYPES)[" ".join(node.names)]
        if isinstance(node, c_ast.Enum):
            return "c.c_int"
        if isinstance(node, c_ast.Struct):
            return str(node.name)
        if isinstance(node, c_ast.ArrayDecl):
            return f"{self.ctype(node.type)} * {number(node.dim)}"
        target = self.resolved(node.type)
        if isinstance(target, c_ast.FuncDecl):
            # A Python callback can return a pointer only as a number.
            returns_pointer = isinstance(self.resolved(target.type), c_ast.PtrDecl)
            result = "c.c_void_p" if returns_pointer else self.ctype(target.type)
            return f"c.CFUNCTYPE({self.signature(target, result)})"
        if isinstance(target, c_ast.Struct) and target.name in self.structs:
            return f"c.POINTER({target.name})"
        return "c.c_char_p" if getattr(target, "names", None) == ["char"] else "c.c_void_p"

    def signature(self, function: Any, result: str) -> str:
        listed = [self.ctype(each.type) for each in function.args.params if not isinstance(each, c_ast.EllipsisParam)]
        # As an untyped pointer, a callback may also be None.
        arguments = ["c.c_void_p" if each.startswith("c.CFUNCTYPE") else each for each in listed if each != "None"]
        return ", ".join([result, *arguments])


def text() -> str:
    found = Translator(CParser().parse(preprocessed()))
    return "\n".join(
        [
            "# Generated by `make headers` from include/. Do not edit.",
            "import ctypes as c\nfrom typing import Any\n",
            *(f"{name} = {value}" for name, value in found.constants.items()),
            "",
            *(f"class {name}(c.Structure): ..." for name in found.structs),
            "",
            *found.definitions,
            "\n# The type of each function's result, then those of its arguments.",
            "PROTOTYPES: dict[str, tuple[Any, ...]] = {",
            *(f'    "{name}": {types},' for name, types in found.functions.items()),
            "}\n",
        ]
    )


if __name__ == "__main__":
    TARGET.write_text(text())
