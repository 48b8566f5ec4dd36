"""From a sweep's dataset to tables and statistics."""

from jlsvi.results.tables import summary, write_csv

__all__ = ["summary", "write_csv"]
