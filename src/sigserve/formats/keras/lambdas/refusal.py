"""Why an evaluation ended without a result."""


class Refused(Exception):
    """The message completes the sentence "The function ..."."""


class Undecided(Exception):
    """A shape is needed that is not known until the model is built."""
