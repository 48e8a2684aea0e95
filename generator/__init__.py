"""The generator: it checks a kit, computes its figures and renders its pages."""
