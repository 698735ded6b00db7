"""The experiments of Yu et al. (2023) and Wu et al. (2024)."""
