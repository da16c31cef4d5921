"""Read tables as people save them, and write CSV that is safe to open in a spreadsheet."""

from langevin_ppl.tables.reading import read_table
from langevin_ppl.tables.writing import write_csv

__all__ = ["read_table", "write_csv"]
