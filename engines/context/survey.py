"""The engine process that comes before the measurements: the cache's shape, and calibration."""

from dataclasses import asdict
from typing import Any

import torch

from mltop.engines.backends.interface import LoadOptions
from mltop.engines.backends.tokenizer import leading_tokens, load_tokenizer
from mltop.engines.backends.torch.device import prepare
from mltop.engines.backends.torch.loading import load_causal_lm, model_config
from mltop.engines.bench.calibration import calibration_text, require_enough
from mltop.engines.bench.jobs import Model
from mltop.engines.context.config import ContextConfig
from mltop.engines.context.geometry import cache_shape
from mltop.engines.context.sensitivity import head_errors, shortest_text
from mltop.sessions.errors import InputError
from mltop.sessions.reporting.reporter import Reporter


def survey(report: Reporter, config: ContextConfig, model: Model, calibrate: bool) -> dict[str, Any]:
    """Returns `shape`, and after a calibration the `errors` by layer, KV head and width."""
    report.phase("prepare", model.label)
    device = prepare(config, report)
    shape = cache_shape(model_config(model.folder, config.trust_remote_code), device.dtype.itemsize)
    if not calibrate:
        return {"shape": asdict(shape)}

    least = shortest_text(config.scheme)
    count = max(config.calibration_tokens or 0, least)
    if shape.position_limit and (count := min(count, shape.position_limit)) < least:
        raise InputError(
            f"Calibration needs {least} positions, but the model's limit is {count}. Use --kv-bits."
        )
    tokenizer = load_tokenizer(model.folder, config.trust_remote_code)
    tokens = leading_tokens(tokenizer, calibration_text(config.calibration), count)
    require_enough(tokens, least, config.calibration)

    report.phase("load", model.label)
    loaded, _ = load_causal_lm(model.folder, device, LoadOptions(trust_remote_code=config.trust_remote_code))
    report.phase("calibrate", f"{shape.layers * shape.kv_heads} KV heads on {len(tokens)} tokens")

    def progress(done: int, total: int) -> None:
        report.progress(done, total, "probes")
        report.obey()

    text = torch.tensor([tokens], device=device.torch)
    errors = head_errors(loaded, text, shape, config.scheme, config.chunk_size, progress)
    return {"shape": asdict(shape), "errors": errors.tolist()}
