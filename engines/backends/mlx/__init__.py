"""Models run by mlx-lm."""
