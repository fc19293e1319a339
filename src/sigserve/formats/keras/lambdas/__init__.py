"""Recover what a Lambda layer computes from its bytecode, without running it."""
