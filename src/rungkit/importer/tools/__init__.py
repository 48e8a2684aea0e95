"""One reader for each benchmark tool's result files."""
