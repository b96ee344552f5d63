"""Runs the function that the user names, to get a recipe."""

import importlib.util
import sys
import traceback
from pathlib import Path

from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.export.module_recipe import recipe_for
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.recipe_set import RecipeSet

_MODULE_NAME = "enginesmith_recipe"


def recipe_from_file(target: str) -> Recipe | RecipeSet:
    """`target` is `FILE.py:FUNCTION`. The file imports from its own folder and the current one."""
    file, colon, function = target.rpartition(":")
    path = Path(file).absolute()
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, path)
    if not colon or spec is None or spec.loader is None:
        raise InputError(f"{target!r} is not FILE.py:FUNCTION.")
    if not path.is_file():
        raise InputError(f"The recipe file {file} does not exist.")
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    module = sys.modules[_MODULE_NAME] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not callable(make := getattr(module, function, None)):
            defined = [
                n for n, v in vars(module).items() if getattr(v, "__module__", "") == _MODULE_NAME
            ]
            raise InputError(
                f"{file} has no function {function!r}; it defines {', '.join(defined) or 'none'}."
            )
        result = make()
    except EnginesmithError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(path.parent)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(f"{target} fails{where}: {type(error).__name__}: {error}") from error
    if isinstance(result, Recipe | RecipeSet):
        return result
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(
            f"{target} returns a {type(result).__name__}; it must return an enginesmith.Recipe, or "
            "a module and its samples."
        )
    return recipe_for(*result, name=path.stem)
