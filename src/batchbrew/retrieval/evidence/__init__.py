"""How well a candidate fits a spectrum: by its fragments, and by a trained network."""
