"""The files of a session, and how they are written. Standard library only."""
