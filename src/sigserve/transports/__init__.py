"""Bytes to calls and back. No model logic."""
