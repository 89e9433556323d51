"""What to tell a user whose environment lacks an optional package."""

from importlib.util import find_spec

_COMMANDS = {
    "tensorflow": "pip install tensorflow",
    "estimator": 'pip install "tensorflow==2.15.*" "setuptools<81"',
    "xprof": "pip install xprof",
}


def install_command(extra: str) -> str:
    return _COMMANDS[extra]


def require_tensorflow() -> None:
    if find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            f"This needs TensorFlow, which is not installed. Run: {install_command('tensorflow')}",
            name="tensorflow",
        )
