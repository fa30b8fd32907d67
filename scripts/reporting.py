"""Tables of results."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    def line(cells: object) -> str:
        texts = (f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(map(line, rows))
