"""What the benchmarks share: options, the rotation of models, and the rules of measurement."""
