"""Runs the command line as `python -m tosagen`."""

from tosagen.cli import main

if __name__ == "__main__":
    main(prog_name="tosagen")
