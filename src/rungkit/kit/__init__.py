"""The kit format: all that passes between the collector and the generator."""
