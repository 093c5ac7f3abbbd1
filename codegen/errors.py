"""The one exception that the generator reports to its user."""


class GeneratorError(Exception):
    """A mistake in an option or a table. The message names the cause and the fix."""
