"""One module per command. Each imports its machinery only when it runs, to keep `--help` quick."""
