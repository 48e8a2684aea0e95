"""Turn other tools' logs and results into a kit. `docs/importing.md` is the manual."""
