"""Masked-diffusion language-model training."""
