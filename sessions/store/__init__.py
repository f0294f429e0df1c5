"""The sessions folder: finding, listing, controlling and deleting runs."""
