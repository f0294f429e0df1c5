"""AWQ checkpoints: on torch's own int4 kernels, or through AutoAWQ."""
