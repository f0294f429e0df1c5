"""Which runs there are, and which moment of them is on show. Nothing here draws."""
