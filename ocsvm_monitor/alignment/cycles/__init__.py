"""Many readings in, one out: per machine cycle, or per window of time."""
