from pathlib import Path

CASE = Path(__file__).parents[2] / "shared/corpora/case2021.csv"
