"""Read a whole workspace, for tests that something is nowhere in it."""

import duckdb


def everything_in(root, skip):
    """Every file's bytes as text, and every row of the traces, since DuckDB compresses them."""
    found = []
    for path in root.rglob("*"):
        if path.is_file() and skip not in path.relative_to(root).parts:
            found.append(path.read_bytes().decode(errors="replace"))
            if path.suffix == ".duckdb":
                with duckdb.connect(path, read_only=True) as db:
                    for (table,) in db.execute("show tables").fetchall():
                        found.append(str(db.execute(f"from {table}").fetchall()))
    return "\n".join(found)
