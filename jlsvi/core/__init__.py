"""What every layer speaks of: the spec, episodes, status bits and checks on arguments."""
