"""The statistics of a kit, on anyone's numbers. `docs/ruler.md` is the manual."""
