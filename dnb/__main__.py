"""`python -m dnb` is the `dnb` command."""

from dnb.cli import run

if __name__ == "__main__":
    run()
