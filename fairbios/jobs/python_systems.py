"""Gives a model name to a Python object, so that a study can take it as a fixed system."""

import hashlib
import inspect
import re
from contextlib import suppress

import cloudpickle

from fairbios.errors import FairbiosError
from fairbios.models.systems.python_outputs import check_system_type
from fairbios.models.systems.python_system import OBJECT_PREFIX, PICKLED_OBJECTS

_DIGEST_LENGTH = 8


def register_system(system: object, name: str | None = None) -> str:
    """Save the current state of `system` for this process's studies, and return its model name.

    The pickle stays in memory, and jobs carry it to their workers. It is not written to a store,
    because a closure can hold an API key, and loading a shared store must not run code.

    Args:
        system: A function of a list of texts, or a fitted scikit-learn classifier of texts.
        name: Its name in the results. By default that of the function, of the class, or of a
            pipeline's last step.

    Returns:
        `object:NAME-DIGEST`, with a digest of the pickle.

    Raises:
        FairbiosError: If `system` is of another type, or cannot be pickled.
    """
    named_steps = getattr(system, "named_steps", None)
    last_step = [*named_steps.values()][-1] if isinstance(named_steps, dict) else system
    name = name or getattr(last_step, "__name__", None) or type(last_step).__name__
    try:
        check_system_type(system)
        pickled_object = _pickle_current_state(system)
    except FairbiosError as error:
        raise FairbiosError(f"Invalid entry of models: {error}") from None
    except Exception as error:
        raise FairbiosError(
            f"Cannot pickle {name} for a worker process: {error}. Create clients, locks and "
            "open files inside the function, or define it in a module and pass python:MODULE:NAME."
        ) from error
    digest = hashlib.sha256(pickled_object).hexdigest()[:_DIGEST_LENGTH]
    model_name = OBJECT_PREFIX + "-".join([*re.findall(r"[\w.]+", name), digest])
    PICKLED_OBJECTS[model_name] = pickled_object
    return model_name


def _pickle_current_state(system: object) -> bytes:
    """Pickle `system`, and a function with the current values of the globals that it reads.

    By default a worker would import the function's module anew, and so miss any later assignment.
    That remains the fallback for a global that cannot be pickled, such as an HTTP client.
    """
    if inspect.isfunction(system) and (module := inspect.getmodule(system)):
        cloudpickle.register_pickle_by_value(module)
        try:
            with suppress(Exception):
                return bytes(cloudpickle.dumps(system))
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    return bytes(cloudpickle.dumps(system))
