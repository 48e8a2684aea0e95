"""Failures that are the user's to fix: they print a message, never a traceback."""

import click


class RungkitError(click.ClickException):
    """The data or the run is at fault (exit status 1). Wrong usage is `click.UsageError` (2)."""
