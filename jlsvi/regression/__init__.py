"""The ridge regressions: Λ and its forms, the memories, and the widths with their cache."""
