"""What a logged model needs in order to run elsewhere: dnb's own code, which is on no index, and other packages."""

import io
import platform
import zipfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import mlflow
import yaml

REQUIREMENTS, VIRTUALENV, CONDA = "requirements.txt", "python_env.yaml", "conda.yaml"

_TO_SCORE = ("llvmlite", "narwhals", "numba", "numpy", "pandas", "pyarrow")
# The estimator can train too, so it imports the readers and the engines.
_FOR_THE_ESTIMATOR = ("charset-normalizer", "dask", "distributed", "fsspec", "scikit-learn", "scipy", "threadpoolctl")


def environment_files() -> dict[str, bytes]:
    """The requirements of scoring, as each of MLflow's environment managers reads them."""
    requirements, python = _pinned(_TO_SCORE), platform.python_version()
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": [f"-r {REQUIREMENTS}"]}
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    return {
        REQUIREMENTS: "".join(f"{line}\n" for line in requirements).encode(),
        VIRTUALENV: yaml.safe_dump(virtualenv).encode(),
        CONDA: yaml.safe_dump(conda).encode(),
    }


def code_archive() -> bytes:
    """This dnb, as a zip that Python imports from. Unlike a folder of code, it gathers no caches when it is run."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(_sources(files("dnb"), "dnb")):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def sklearn_options(estimator: type) -> dict[str, Any]:
    """The arguments with which MLflow's scikit-learn flavour trusts an estimator of ours, and carries its code."""
    return {
        "skops_trusted_types": [f"{estimator.__module__}.{estimator.__name__}"],
        "code_paths": [str(files("dnb"))],
        "pip_requirements": _pinned([*_TO_SCORE, *_FOR_THE_ESTIMATOR, "skops"]),
    }


def _pinned(packages: Iterable[str]) -> list[str]:
    """The full MLflow caps pyarrow, and the skinny one can serve. No index has a local version, as in 1.0+local."""
    pins = (f"{name}=={version(name).partition('+')[0]}" for name in sorted(packages))
    return [f"mlflow-skinny=={mlflow.__version__}", *pins]


def _sources(folder: Traversable, name: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name == "__pycache__" or entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _sources(entry, f"{name}/{entry.name}")
        else:
            yield f"{name}/{entry.name}", entry.read_bytes()
