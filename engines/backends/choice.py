"""What `--backend auto` means."""

import platform
import sys
from importlib.util import find_spec
from pathlib import Path

from mltop.engines.backends.awq.format import read_format
from mltop.engines.backends.checkpoint import is_mlx, read_config
from mltop.engines.extras import missing_modules
from mltop.engines.options import Config
from mltop.sessions.errors import InputError


def on_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def default_backend(config: Config) -> str:
    """Before anything is known of the model."""
    if not on_apple_silicon() or config.device != "auto":
        return "torch"
    only_torch = not config.python and missing_modules("mlx") and not missing_modules("torch")
    return "torch" if only_torch else "mlx"


def choose_backend(folder: Path, config: Config) -> str:
    try:
        if is_mlx(folder):
            return "mlx"
        if (awq := read_format(folder)) and awq.needs_autoawq():
            return "autoawq"
        runs = default_backend(config) == "mlx" and _mlx_knows(str(read_config(folder).get("model_type")))
    except InputError:  # the check of the checkpoint will say what is wrong
        return default_backend(config)
    return "mlx" if runs else "torch"


def _mlx_knows(model_type: str) -> bool:
    """Looks at mlx-lm's files, since importing it would bring MLX into this process."""
    spec = find_spec("mlx_lm")
    if spec is None or spec.origin is None:
        return "bert" not in model_type
    package = Path(spec.origin).parent
    return model_type == "mistral" or (package / "models" / f"{model_type}.py").is_file()
