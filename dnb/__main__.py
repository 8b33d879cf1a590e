"""`python -m dnb` is the `dnb` command."""

from dnb.cli import main

if __name__ == "__main__":
    main()
