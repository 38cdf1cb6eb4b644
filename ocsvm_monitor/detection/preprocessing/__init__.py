"""From raw readings to the standardized, filtered inputs of the control charts."""
