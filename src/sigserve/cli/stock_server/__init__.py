"""The command line of `tensorflow_model_server`."""
