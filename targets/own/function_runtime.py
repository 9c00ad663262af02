"""The runtime as a user's function links it. Built-in targets' firmware holds a hash of the plain one."""

from collections.abc import Iterable

from sidelab.firmware import compilation

SOURCES = ("runtime/function/support.c", "libc/string.c", "libc/shifts.c")
CALLER = "runtime/function/call.c"
#: The first parts of names that are the runtime's.
RESERVED = ("soc.h", "operations.h", "memory.ld", "runtime", "libc")
#: Macros by which a target configures the runtime.
_SWITCHES = ("BEFORE_TRIGGER", "DMR", "RANDOM_DOUBLE_ROUNDS")
#: The user's code may define these instead.
_REPLACEABLE = {
    "runtime/memory.c": ("memcpy", "memset"),
    "runtime/arithmetic.c": [
        f"__{name}{width}i3" for name in ("mul", "div", "mod", "udiv", "umod") for width in "sd"
    ],
    "runtime/random.c": ("random_word",),
}


def runtime_files(caller: str, macros: Iterable[str], prepares: bool) -> dict[str, str]:
    """Files in place of the runtime's. They see none of the user's `macros`, and take few of C's names."""
    undefined = [f"#undef {name}" for name in sorted(macros) if name not in _SWITCHES]
    files = {
        f"runtime/{name}": (compilation.ROOT / "runtime/function" / name).read_text(encoding="utf-8")
        for name in ("start.S", "link.ld")
    }
    files["runtime/start.S"] = "\n".join([*undefined, "#line 1", files["runtime/start.S"]])
    for name, text in {**compilation.source_files(SOURCES), CALLER: caller}.items():
        if name.endswith(".c"):
            head = [*undefined, '#include "runtime/function/names.h"']
            head += [f"#pragma weak {function}" for function in _REPLACEABLE.get(name, ())]
            if name == "runtime/simpleserial.c":
                head.append("#define memcpy sidelab_serial_copy")
            if name == "runtime/main.c" and prepares:
                head += ["#undef BEFORE_TRIGGER", "#define BEFORE_TRIGGER"]
                head.append("#pragma redefine_extname before_trigger sidelab_prepare")
            files[name] = "\n".join([*head, "#line 1", text])
    return files


def is_of_runtime(file: str) -> bool:
    return file.partition("/")[0] in RESERVED
