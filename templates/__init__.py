"""The pages' templates, stylesheet and script."""
