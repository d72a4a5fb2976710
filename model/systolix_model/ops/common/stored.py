"""The tag and keys of a class in saved model files, which stay fixed when Python names change."""


class Stored:
    """`tag` names the class in a file, and each keyword gives the key of the field of that name.

    A class also has the keys of its bases. One that is only a base has no tag.
    """

    def __init__(self, tag: str | None = None, /, **keys: str) -> None:
        self.tag, self.keys = tag, keys
