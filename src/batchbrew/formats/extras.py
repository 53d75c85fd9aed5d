"""What to tell a user who lacks an optional dependency."""


def needs_extra(name: str) -> str:
    """The end of a sentence whose subject is what the user tried to do."""
    return f"needs the extra '{name}'. In batchbrew's source folder, run: pip install \".[{name}]\""
