"""The folder of an MLflow model: the model's own file, dnb's code, the requirements and the signature."""

import re

from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import AnyType
from pyarrow import types

from dnb.export.mlflow import loader
from dnb.export.mlflow.environment import CONDA, VIRTUALENV, code_archive, environment_files
from dnb.io.storage.staging import StagedFolder
from dnb.model.file.archive import model_to_bytes
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.model.score_columns import probability_columns
from dnb.options import Location
from dnb.version import __version__

_DESCRIPTION, _MODEL, _CODE, _MARKER = "MLmodel", "model.dnb", "dnb.zip", "_dnb-export.json"


def write_folder(model: FittedModel, location: Location) -> None:
    """Write the folder, whole or not at all, where there is nothing or an earlier one."""
    # MLflow knows a model by its description, so that is put in place last.
    files = {
        _MODEL: model_to_bytes(model),
        _CODE: code_archive(),
        **environment_files(),
        _DESCRIPTION: _described(model),
    }
    destination = StagedFolder(location, re.compile("|".join(map(re.escape, files))), _MARKER)
    earlier = destination.earlier_files()
    if earlier and not (_DESCRIPTION in earlier and loader.__name__.encode() in destination.folder.read(_DESCRIPTION)):
        raise destination.foreign(earlier[0])
    with destination.staging() as staging:
        for name, content in files.items():
            with staging.writing(name) as file:
                file.write(content)
        destination.commit({name: name for name in files}, {"model_version": version_of(model)})


def _described(model: FittedModel) -> bytes:
    trained_on = {encoder.input.column: encoder.input.type for encoder in model.encoders}
    metadata = {"dnb_version": __version__, "model_version": version_of(model), "types_in_training": trained_on}
    description = Model(signature=_signature(model), metadata=metadata)
    pyfunc.add_to_model(description, loader.__name__, data=_MODEL, code=_CODE, conda_env=CONDA, python_env=VIRTUALENV)
    return str(description.to_yaml()).encode()


def _signature(model: FittedModel) -> ModelSignature:
    """Inputs are named, but of any type, and dnb checks them.

    MLflow's own types refuse much that dnb reads: integers for doubles, categoricals, and times with a zone.
    """
    inputs = [ColSpec(AnyType(), name) for name in model.column_types]
    probabilities = [ColSpec(DataType.double, name) for name in probability_columns(model.classes.to_pylist())]
    outputs = [ColSpec(_label_type(model), "prediction"), *probabilities]
    return ModelSignature(Schema(inputs) if inputs else None, Schema(outputs))


def _label_type(model: FittedModel) -> DataType | AnyType:
    known = {
        types.is_string: DataType.string,
        types.is_boolean: DataType.boolean,
        types.is_integer: DataType.long,
        types.is_floating: DataType.double,
    }
    return next((type_ for is_a, type_ in known.items() if is_a(model.classes.type)), AnyType())
