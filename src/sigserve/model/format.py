"""What the rest of sigserve needs to know about a format."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Format:
    """A way to save a model. Each is defined beside its reader, in `sigserve.formats`.

    Compare formats with `==`: one that was sent to another process is a copy.
    """

    name: str
    """As JSON output and repair records have it."""
    title: str
    """As `show` prints it."""
    has_tag_sets: bool = False
    """Whether a file can hold several graphs, among which `--tags` chooses."""
    made_for: str | None = None
    """The library that runs such files, if sigserve has to translate their graph for TensorFlow."""
    engine: str | None = None
    """The one engine that runs the file, if it is not read into a TensorFlow graph.

    Only the signatures of such a model are known, so it cannot be edited, converted or written.
    """
    runner: str | None = None
    """The class that runs it, as `module:name`, if that is not the engine's own."""
    is_sealed: bool = False
    """Whether it holds all that belongs to it, so that the files around it say nothing of its recipe."""
    is_lite: bool = False
    """Whether TensorFlow Lite's customs hold: side files are packed into it, and objects count from 0."""
