"""Runs a user's Python file, but never one that only a run folder names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from traceback import extract_tb
from types import ModuleType

import cloudpickle

from sidelab._cache import cache_folder
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.cache import digest


def require_consent(path: Path, contents: bytes, stored: bool, role: str, remedy: str) -> None:
    """A `stored` path comes from a run folder, which may be anybody's: the user must have given it before."""
    consent = cache_folder() / "trusted" / digest(str(path), contents)
    if stored and not consent.exists():
        raise SidelabError(
            f"the {role} of this run is the Python file {path}, which you have not run as it is now. "
            f"Read it, and if you trust it, {remedy}"
        )
    consent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    consent.touch()


def run_file(path: Path, contents: bytes, role: str) -> tuple[ModuleType, dict[str, ModuleType]]:
    """Its module; and by name, that and those that it has imported from beside itself."""
    name = f"sidelab_{role}_{digest(str(path))[:12]}"
    module = ModuleType(name)
    module.__file__, module.__spec__ = str(path), ModuleSpec(name, None, origin=str(path))
    # It stays importable, since a `CoreSpec` may name it, but workers get its code and not its name.
    modules = {name: module}
    sys.modules[name] = module
    cloudpickle.register_pickle_by_value(module)
    with importable(path, modules):
        exec(compile(contents, str(path), "exec", dont_inherit=True), vars(module))
    return module, modules


@contextmanager
def importable(path: Path, modules: dict[str, ModuleType]) -> Iterator[None]:
    """Runs a user's code, with the modules beside its file importable, and adds those to `modules`.

    They leave `sys.modules` again, so that they are pickled whole for workers that cannot import them.
    """
    if not modules:
        yield
        return
    before = set(sys.modules)
    sys.modules.update(modules)
    sys.path.insert(0, str(path.parent))
    try:
        yield
    except SidelabError:
        raise
    # An exit with status 0 would pass for a campaign that found nothing.
    except (Exception, SystemExit) as error:
        own = [
            frame
            for frame in extract_tb(error.__traceback__)
            if Path(frame.filename).is_relative_to(path.parent) and "site-packages" not in frame.filename
        ]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else path
        raise SidelabError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
        for name in sys.modules.keys() - before:
            # Not getattr, which wakes modules that load themselves late.
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "/")
            in_package = file.is_relative_to(path.parent / name.partition(".")[0])
            if name in modules or in_package or file == path.parent / f"{name}.py":
                modules[name] = sys.modules.pop(name)
