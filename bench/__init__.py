"""The collector: it drives the load, samples the cards and writes a kit."""
