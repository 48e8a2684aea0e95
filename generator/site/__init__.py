"""A shelf of pages: find them, build them, write them out, serve them."""
