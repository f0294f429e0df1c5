"""Tries one back end and prints what it found: `python probe.py torch|mlx|awq|python`.

It runs by path in any interpreter, in a process of its own, since a broken framework may crash or hang.
"""

from __future__ import annotations

import json
import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

MARK = "mltop-probe:"


def _python() -> dict[str, Any]:
    return {"versions": {"python": platform.python_version(), "numpy": import_module("numpy").__version__}}


def _torch() -> dict[str, Any]:
    torch = import_module("torch")
    devices = {"cpu": "cpu"}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        devices[f"cuda:{index}"] = f"cuda:{index} ({torch.cuda.get_device_name(index)})"
    if torch.backends.mps.is_available():
        devices["mps"] = "mps"
    # A build without kernels for a card sees it all the same, and fails at the first sum.
    for device in devices:
        torch.ones(2, device=device).sum().item()
    return {
        "versions": {
            name: import_module(name).__version__ for name in ("torch", "transformers", "tokenizers")
        },
        "devices": list(devices.values()),
        "cuda_build": torch.version.cuda,
        "int4_kernel": hasattr(torch.ops.aten, "_weight_int4pack_mm_for_cpu"),
        "datasets": find_spec("datasets") is not None,
    }


def _mlx() -> dict[str, Any]:
    mx = import_module("mlx.core")
    mx.eval(mx.ones(2).sum())
    return {
        "versions": {"mlx": mx.__version__, "mlx-lm": import_module("mlx_lm").__version__},
        "devices": ["gpu" if mx.default_device() == mx.gpu else "cpu"],
    }


def _awq() -> dict[str, Any]:
    return {"versions": {"autoawq": import_module("awq").__version__}}


def main(name: str, modules: list[str]) -> None:
    try:
        missing = [module for module in modules if find_spec(module) is None]
        probes = {"python": _python, "torch": _torch, "mlx": _mlx, "awq": _awq}
        found = {"missing": missing} if missing else probes[name]()
    except Exception as error:
        found = {"error": f"{type(error).__name__}: {error}"}
    print("\n" + MARK + json.dumps({**found, "python": sys.version_info[:3]}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
