"""Read a kit, and find every error in it."""
