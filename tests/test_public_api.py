"""The public functions and classes support introspection, as editors and notebooks require."""

import importlib
import inspect
import typing

import pytest

import fairbios
from fairbios.mitigations.trained_arm import TrainedArm


@pytest.mark.parametrize("name", [*fairbios.__all__, "TrainedArm"])
def test_signature_and_type_hints_resolve(name):
    value = TrainedArm if name == "TrainedArm" else getattr(fairbios, name)
    members = vars(value).values() if inspect.isclass(value) else [value]
    assert isinstance(inspect.signature(value), inspect.Signature)
    assert isinstance(typing.get_type_hints(value), dict)
    for function in filter(inspect.isfunction, members):
        if not function.__name__.startswith("_"):
            parameter_names = inspect.signature(function).parameters.keys() - {"self"}
            assert typing.get_type_hints(function).keys() >= {*parameter_names, "return"}


@pytest.mark.parametrize(
    "module_name",
    [
        *("mitigations.mitigation", "mitigations.loss", "mitigations.arm", "mitigations.data"),
        *("mitigations.fitting", "mitigations.encoders.method", "models.model", "models.catalog"),
        *("models.classifier", "models.projection", "measures.rows", "measures.audit.measure"),
    ],
)
def test_extension_api_has_signatures(module_name):
    module = importlib.import_module(f"fairbios.{module_name}")
    definitions = [
        value
        for value in vars(module).values()
        if getattr(value, "__module__", None) == module.__name__
    ]
    for class_ in filter(inspect.isclass, definitions.copy()):
        definitions += vars(class_).values()
    functions = [value for value in definitions if inspect.isfunction(value)]
    assert functions
    for function in functions:
        assert isinstance(inspect.signature(function), inspect.Signature)
