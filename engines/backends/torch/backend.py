"""The torch back end: transformers models, and AWQ checkpoints on torch's int4 kernels."""

from dataclasses import dataclass
from pathlib import Path

# Imported now, so that their seconds count as import time and not as the weights'.
import transformers.modeling_utils
import transformers.models.auto.modeling_auto
import transformers.models.auto.tokenization_auto  # noqa: F401

from mltop.engines.backends.interface import LoadOptions
from mltop.engines.backends.pooling import read_pooling
from mltop.engines.backends.tokenizer import load_tokenizer
from mltop.engines.backends.torch.decoder import TorchDecoder
from mltop.engines.backends.torch.device import Device, prepare
from mltop.engines.backends.torch.encoder import TorchEncoder
from mltop.engines.backends.torch.loading import load_backbone, load_causal_lm
from mltop.engines.options import Config
from mltop.sessions.reporting.reporter import Reporter


@dataclass(frozen=True)
class TorchBackend:
    device: Device

    def decoder(self, folder: Path, options: LoadOptions) -> TorchDecoder:
        model, kernel = load_causal_lm(folder, self.device, options)
        tokenizer = load_tokenizer(folder, options.trust_remote_code, options.tokenizer_optional)
        return TorchDecoder(model, tokenizer, self.device, kernel)

    def encoder(self, folder: Path, options: LoadOptions) -> TorchEncoder:
        pooling = read_pooling(folder)
        model, kernel = load_backbone(folder, self.device, options)
        tokenizer = load_tokenizer(folder, options.trust_remote_code)
        return TorchEncoder(model, tokenizer, self.device, kernel, pooling)


def open_backend(report: Reporter, config: Config) -> TorchBackend:
    return TorchBackend(prepare(config, report))
