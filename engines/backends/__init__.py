"""The frameworks that run a model, behind one interface."""
