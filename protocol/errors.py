"""The two kinds of fault that are not our own."""


class InputError(ValueError):
    """A fault in the user's input, in one sentence that says where it is and what to do."""


class ProtocolError(ValueError):
    """A peer sent something that the protocol does not allow."""
