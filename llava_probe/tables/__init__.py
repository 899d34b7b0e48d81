"""The one reader and writer of tables, and the means to check their cells.

To name the file's own rows in errors, and to match cells to known levels:

    table = read_table(path, required=["face", "code"], numbered=True)
    faults = Faults(path.name)
    codes = faults.levels(table, "code", ["yes", "no"])  # " YES" is "yes"; "maybe" is a fault
    faults.add(table[ROW][0], "any other fault.")
    faults.raise_any()  # one InputError, in the order of the rows
"""

from llava_probe.tables.cells import ROW, Faults, fold, is_missing, match_levels
from llava_probe.tables.reading import read_table
from llava_probe.tables.writing import check_writable, write_table

__all__ = [
    "ROW",
    "Faults",
    "check_writable",
    "fold",
    "is_missing",
    "match_levels",
    "read_table",
    "write_table",
]
