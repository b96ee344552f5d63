"""The ways a run can stop, each with its exit status."""


class EnginesmithError(Exception):
    """A failure whose message is meant for the user."""

    exit_status = 1


class InputError(EnginesmithError):
    """A flag or a file cannot be used."""

    exit_status = 2


class StageError(EnginesmithError):
    """The input is sound, but a stage could not be done."""
