"""What goes to the terminal, and what to do when it goes away."""
