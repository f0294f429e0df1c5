"""Recording, storing, reading and exporting runs."""
