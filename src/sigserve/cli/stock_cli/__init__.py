"""The command line of `saved_model_cli`."""
