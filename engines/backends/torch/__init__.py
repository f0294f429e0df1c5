"""torch's device, and models run by transformers."""
