"""The figures that the papers report, all with roberta-large and five seeds."""

from .plans import WU_ABLATION_TASKS, YU_TASKS


def _table(tasks: tuple[str, ...], rows: dict[str, str]) -> dict[str, dict[str, float]]:
    return {method: dict(zip(tasks, map(float, row.split()), strict=True)) for method, row in rows.items()}


# Yu et al., Table 1
PROMPT = _table(
    YU_TASKS,
    {
        "Vanilla": "84.84 77.88 88.36 87.20 67.09 64.25 60.69 64.56 72.05 71.81",
        "Static": "88.60 83.67 87.06 90.95 68.31 66.27 60.38 68.17 70.95 73.01",
        "Joint": "90.71 85.83 86.76 90.57 67.26 63.15 61.95 67.64 71.07 73.32",
        "EM-L": "91.31 87.58 90.00 92.13 74.41 67.66 64.85 69.52 73.74 76.02",
        "R-L": "91.58 87.47 89.93 92.86 73.79 67.62 66.04 73.08 76.79 75.59",
    },
)
CLS = _table(
    YU_TASKS,
    {
        "Vanilla": "81.59 73.59 81.63 85.95 61.42 57.20 59.90 59.19 69.21 71.06",
        "Static": "81.99 72.69 82.75 87.02 60.23 57.11 54.69 62.65 70.48 71.37",
        "Joint": "83.49 74.89 80.63 86.33 63.50 57.66 60.99 61.01 70.23 70.62",
        "EM-L": "85.38 75.80 83.81 89.36 65.70 60.93 62.24 65.23 71.64 72.69",
        "R-L": "84.69 75.35 83.17 88.92 70.53 61.37 62.18 66.31 73.28 72.69",
    },
)
# Wu et al., the ablation; Concat is CA-512 of the main table
FUSION = _table(
    WU_ABLATION_TASKS,
    {
        "Plain": "83.6 90.3 83.8 73.5 65.0 64.1",
        "Reranker": "84.2 91.3 85.0 74.3 68.8 65.6",
        "Ordered mask": "83.3 90.8 83.0 74.9 68.3 65.8",
        "Search": "86.7 92.5 90.3 80.6 73.0 70.9",
        "Concat": "76.9 88.0 82.2 71.6 66.9 66.6",
    },
)
