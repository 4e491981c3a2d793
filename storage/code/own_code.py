"""Collects a run's own code: the user's files that it names, and those of theirs that these import."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import marshal
import os
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal

import gymnasium
import psutil

from ...config.schema import Config
from ...core import user_code
from ...core.errors import InputError
from ...envs.config import EnvConfig, task_names
from ...envs.simulators.gymnasium_ids import is_gymnasiums_name, is_stock_id
from . import assigned_variables, changed_variables, code_capture, outside_values, variable_use
from .changed_variables import Variable, is_within
from .code_capture import Source, UserCode
from .variables import Value, values_of

_BYTECODE_HEADER_BYTES = 16
_IMPORT_BY_NAME = re.compile(rb"import_module|__import__")
_imported_for: defaultdict[str, set[str]] = defaultdict(set)  # the names of modules, by environment


class OwnCode:
    def __init__(self, captures_script: bool = False) -> None:
        """`captures_script` is for processes that import the running script. Workers get its objects by value."""
        self.texts: dict[str, bytes] = {}  # by module; also what has no file, such as a notebook's function
        self.packages: set[str] = set()  # installed ones, which have a version instead
        self._variables: dict[str, Variable] = {}
        self._environ: dict[str, str | None] = {}  # as it was when each reader was added, since that may set some
        self._notebook_code: list[ast.stmt] = []
        self._registrations: dict[str, str] = {}
        self._entry_points: set[str] = set()
        self._sources: dict[str, Source] = {}
        self._modules: dict[str, ModuleType] = {}  # those of the sources that have been imported
        self._values: list[Value] = []
        self._held: set[str] = set()
        self._has_environment = False
        self._captures_script = captures_script
        self._imported_before = set(sys.modules)

    @property
    def imports_by_name(self) -> bool:
        return any(_IMPORT_BY_NAME.search(text) for text in self.texts.values())

    def variables(self) -> tuple[dict[str, Variable], set[str]]:
        """All of them, and the names of those with which the program, or something outside it, has set the run up."""
        without_file = [text for name, text in self.texts.items() if name not in self._sources]
        entry_points = self._entry_points | set(re.findall(r"\w+", b" ".join(without_file).decode()))
        reach = variable_use.Reach({name: source.text for name, source in self._sources.items()}, entry_points)
        ignored = functools.cache(reach.ignored_names)
        settings = {
            name
            for name, variable in self._variables.items()
            if variable.is_changed and variable.identifier not in ignored(name.partition(":")[0])
        }
        known = settings | {name for name, variable in self._variables.items() if not variable.is_changed}
        assigned = [name for name in self._assigned(reach) if not any(is_within(name, each) for each in known)]
        loaded = [f"{module}:{name}" for module in self._modules for name in reach.loaded_names(module)]
        found = {
            variable.name: variable
            for variable in (
                *self._settings(assigned, "program", reach),
                *self._settings(loaded, "data", reach),
                *self._from_outside(reach),
            )
        }
        return self._variables | found, settings | found.keys()

    def unset_variable(self, name: str) -> Variable | None:
        """For a name that `variables` lacks. None if the run has no use for its module, or it holds no plain data."""
        owner = name.partition(":")[0]
        if owner in self._modules:
            return changed_variables.by_name(name, self._modules[owner], self.texts[owner], "file")
        if not self._has_environment or owner in ("environ", "gymnasium") or not user_code.is_installed_name(owner):
            return None
        if owner in sys.modules:
            return changed_variables.by_name(name, sys.modules[owner], b"", "file") or _without_value(name)
        return _without_value(name)  # nobody has patched what is not imported

    def _assigned(self, reach: variable_use.Reach) -> Iterator[str]:
        yield from assigned_variables.by_other_files(self._modules)
        for name, module in self._modules.items():
            yield from assigned_variables.named(reach.program(name), module, self._modules)

    def _settings(
        self, names: Iterable[str], origin: Literal["program", "data"], reach: variable_use.Reach
    ) -> Iterator[Variable]:
        attributes = outside_values.option_names(reach.needed)
        for name in sorted(set(names)):
            owner = name.partition(":")[0]
            module = self._modules[owner]
            if (variable := changed_variables.by_name(name, module, self.texts[owner], origin)) and variable.is_changed:
                is_function = inspect.isroutine(changed_variables.value_of(name, module))
                if reach.may_be_setting(name, is_function, attributes):
                    yield variable

    def _from_outside(self, reach: variable_use.Reach) -> Iterator[Variable]:
        for name in sorted(outside_values.environment_variables([*reach.needed, *self._notebook_code])):
            yield changed_variables.of_environment(name, self._environ[name])
        dependent = (outside_values.dependent_names(reach.needed) & reach.needed_names) - reach.state
        names = set(filter(outside_values.may_set_the_task, dependent))
        options = outside_values.option_names(reach.needed)
        for name, module in self._modules.items():
            yield from changed_variables.from_outside(name, module, names, options)

    def hold_environment(self, name: str) -> None:
        """Call it before the environment is first made, which may leave state that is true of this process only."""
        self.add_environment(name)
        self._hold_values()

    def add_run(self, config: Config) -> None:
        for path in config.import_paths:
            self.add(path)
        self.add_environment(config.env.id)
        self.add_environment(config.eval_env.id)

    def add_environment(self, env_id: str) -> None:
        for name in task_names(env_id):
            self._add_task(name)
            self._add_patched_modules(name)
        self._has_environment = True

    def _add_patched_modules(self, task: str) -> None:
        """An installed environment's module that the program changes is captured and recorded like one of its own."""
        for name, variables in self._patches.items():
            if assigned_variables.may_use(task, name):
                self._entry_points |= set(re.findall(r"\w+", " ".join(variables)))
                self._add_module(name, sys.modules[name])

    @functools.cached_property
    def _patches(self) -> dict[str, list[str]]:
        return assigned_variables.patches_of_environments()

    def _add_task(self, name: str) -> None:
        if ":" in name:
            self.add(name)
        if user_code.is_from_main(name) or (spec := gymnasium.registry.get(name.rpartition(":")[2])) is None:
            return
        creator = spec.entry_point
        if isinstance(creator, str):
            module, _, member = creator.partition(":")
            self._entry_points.add(member)
            self.add_if_own(module)
            self.packages |= set() if module in self.texts else {module.partition(".")[0]}
        elif hasattr(creator, "__qualname__"):
            self._add_object(user_code.module_name(creator), creator)
        if is_gymnasiums_name(name):
            registration = changed_variables.of_registration(name, _as_text(vars(spec)), is_stock_id(name))
            self._variables[registration.name] = registration
        if ":" not in name and not is_stock_id(name):
            self._registrations[name] = _as_text(vars(spec))
            self.texts["registration"] = "".join(self._registrations.values()).encode()

    def add(self, path: str) -> None:
        name, _, member = path.partition(":")
        self._entry_points.add(member)
        if user_code.is_from_main(path):
            self._add_object(name, user_code.FROM_MAIN[path])
        elif user_code.is_installed(module := user_code.import_module(name)):
            self.packages.add(name.partition(".")[0])
        else:
            self._add_module(name, module)
            self.add_if_own(name.rpartition(".")[0])

    def add_if_own(self, name: str) -> None:
        """Imports nothing: an import inside a function may have yet to run."""
        if not name or name == "__main__" or name in self.texts:
            return
        self.add_if_own(name.rpartition(".")[0])
        if module := sys.modules.get(name):
            if not user_code.is_installed(module):
                self._add_module(name, module)
        elif source := code_capture.captured_source(name):
            self._add_source(name, source)
        elif (file := user_code.file_of(name)) and file.suffix == ".py" and not user_code.is_installed_file(name, file):
            with contextlib.suppress(OSError):  # left for the import to report
                self._add_source(name, Source(str(file), file.read_bytes()))

    def add_new_imports(self, env: EnvConfig) -> None:
        """Also finds what `importlib` has imported. A program's later runs of that environment import nothing new."""
        modules = user_code.own_modules()
        imported = _imported_for[repr((env.id, env.kwargs, env.wrappers))]
        imported |= modules.keys() - self._imported_before
        for name in sorted(imported & modules.keys()):
            self._add_module(name, modules[name])
        if self.imports_by_name:  # it may import any module that the program has set up
            for name, module in modules.items():
                variables = changed_variables.of_module(name, module, code_capture.source_of(module).text)
                if any(variable.origin == "program" for variable in variables.values()):
                    self._add_module(name, module)

    def captured(self) -> UserCode:
        for name, module in self._modules.items():
            if _was_edited_before_it_was_read(module):
                raise InputError(
                    f"{name} was edited after it was imported, so its file is not the code that would run; "
                    "reload it with importlib.reload, or start the program again"
                )
        self._hold_values()
        others = code_capture.imported_sources() if self.texts else {}
        assigned = sorted(assigned_variables.by_other_files(self._modules))
        return UserCode(code_capture.absolute_import_path(), others | self._sources, self._values, assigned)

    def edit_warnings(self) -> list[str]:
        files = {name: Path(self._sources[name].file) for name in self._modules}
        edited = [name for name, file in files.items() if file.is_file() and file.read_bytes() != self.texts[name]]
        return [f"{name} was edited after it was imported, and its old code runs; reload it" for name in edited]

    def _hold_values(self) -> None:
        """Takes the values of the modules that were added since the last call."""
        candidates = self._modules
        if self.imports_by_name:  # it may import any of them
            imported = user_code.own_modules()
            candidates = {name: imported[name] for name in imported if name in self._imported_before} | candidates
        modules = {
            name: module
            for name, module in candidates.items()
            if name not in self._held and (self._captures_script or module.__name__ != "__main__")
        }
        self._held |= modules.keys()
        self._values += values_of(modules)

    def _add_object(self, name: str, code: Any) -> None:
        """`name` is that of its module, as another process would import it."""
        module = sys.modules[code.__module__]
        self._entry_points.add(code.__qualname__)
        if module.__name__ == "__main__" and not user_code.source_file(module):
            self._add_from_notebook(code, vars(module))
        elif user_code.is_installed(module):
            self.packages.add(name.partition(".")[0])
        else:
            self._add_module(name, module)

    def _add_module(self, name: str, module: ModuleType) -> None:
        if name not in self.texts and (user_code.source_file(module) or code_capture.captured_source(name)):
            source = code_capture.source_of(module)
            self._modules[name] = module
            self._variables |= changed_variables.of_module(name, module, source.text)
            self._add_source(name, source)

    def _add_source(self, name: str, source: Source) -> None:
        self._sources[name] = source
        self.texts[name] = source.text
        self._note_environment(variable_use.statements(source.text))
        package = name if Path(source.file).stem == "__init__" else name.rpartition(".")[0]
        for imported in _imported_names(source.text, package):
            self.add_if_own(imported)

    def _note_environment(self, trees: Iterable[ast.stmt]) -> None:
        for name in outside_values.environment_variables(trees):
            self._environ.setdefault(name, os.environ.get(name))

    def _add_from_notebook(self, code: Any, scope: Mapping[str, Any]) -> None:
        if (key := f"__main__.{code.__qualname__}") in self.texts:
            return
        members = vars(code).values() if isinstance(code, type) else [code]
        functions = {member: _source_if_known(member) for member in members if isinstance(member, FunctionType)}
        text = "\n".join(functions.values())
        self.texts[key] = text.encode()
        # A lambda's lines may be part of a statement, and then give none.
        trees = [
            tree for each in functions.values() for tree in variable_use.statements(textwrap.dedent(each).encode())
        ]
        self._variables |= changed_variables.of_notebook(code, functions, trees)
        self._notebook_code += trees
        self._note_environment(trees)
        for used in [*getattr(code, "__bases__", ()), *map(scope.get, re.findall(r"\w+", text))]:
            if isinstance(used, ModuleType):
                self.add_if_own(used.__name__)
            elif isinstance(used, type | FunctionType) and used.__module__ == "__main__":
                self._add_from_notebook(used, scope)
            elif isinstance(used, type | FunctionType):
                self.add_if_own(used.__module__)


@functools.cache
def _imported_names(text: bytes, package: str) -> list[str]:
    """Of every import statement and `import_module("name")`, also inside functions. Some are not modules."""
    names = []
    with contextlib.suppress(SyntaxError, ValueError):  # left for the import to report
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    with contextlib.suppress(ImportError):  # a relative import outside a package
                        parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                        names += [f"{parent}.{alias.name}" for alias in node.names]
                case ast.Call(ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(str(name))]):
                    names.append(name)
    return names


def _was_edited_before_it_was_read(module: ModuleType) -> bool:
    """Importing leaves the code that ran in the cached bytecode."""
    file = user_code.source_file(module)
    if file is None or type(module.__loader__) is not SourceFileLoader or sys.dont_write_bytecode:
        return False
    if file.stat().st_mtime < psutil.Process().create_time():
        return False
    with contextlib.suppress(OSError, LookupError, TypeError, ValueError, EOFError):
        imported = marshal.loads(Path(vars(module)["__cached__"]).read_bytes()[_BYTECODE_HEADER_BYTES:])
        text = user_code.source_as_imported(module)
        try:
            return text == file.read_bytes() and imported != compile(text, file, "exec", dont_inherit=True)
        except SyntaxError:
            return True
    return False


def _source_if_known(function: FunctionType) -> str:
    with contextlib.suppress(OSError):  # Python's own prompt keeps none
        return inspect.getsource(function)
    return ""


def _without_value(name: str) -> Variable:
    return Variable(name, "", False, "file")


def _as_text(registration: Mapping[str, Any]) -> str:
    """Without addresses, which differ from one process to the next."""
    text = "".join(f"{key} = {value!r}\n" for key, value in registration.items())
    return re.sub(r" at 0x[0-9a-f]+", "", text)
