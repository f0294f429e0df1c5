"""`mltop run`: a keeper owns the command and its terminal, and the recorder only follows the output."""
