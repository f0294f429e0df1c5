"""The parts of the reader of printed lines."""
