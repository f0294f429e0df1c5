"""`python -m mltop`, which is also how `torchrun -m mltop train` comes in."""

from mltop.cli.main import main

if __name__ == "__main__":
    main()
