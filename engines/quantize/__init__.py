"""`mltop quantize`: makes a quantised variant of a model, and checks its quality."""
