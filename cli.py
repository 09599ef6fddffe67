"""Run acledbias from a clone: `python cli.py --help`."""

from acledbias.cli import main

if __name__ == "__main__":
    main()
