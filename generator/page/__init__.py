"""Build one page, with its provenance and its download, from its Markdown source and its kits."""
