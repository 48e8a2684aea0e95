"""The parts of a page that are composed from a kit, with nothing written by hand."""
