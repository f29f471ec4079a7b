"""Paths from keys that may hold any text."""


def child_path(parent: str, *keys: str) -> str:
    """The path of a key beneath `parent`, and of each further key beneath the one before.

    child_path("/files", "a/b.txt") == "/files/a~1b.txt"
    """
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"each key must be a string, and these are {keys!r}")
    escaped = [f"~2{key}" if key in ("", ".", "..") else key.replace("~", "~0").replace("/", "~1") for key in keys]
    return "/".join([parent.removesuffix("/"), *escaped]) or "/"
