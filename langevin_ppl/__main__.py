"""`python -m langevin_ppl` is the `langevin-ppl` command."""

from langevin_ppl.cli import main

if __name__ == "__main__":
    main()
