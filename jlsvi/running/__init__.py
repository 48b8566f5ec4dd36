"""Agents at work: runs, exact regret, fits to logged data, and saved states."""
