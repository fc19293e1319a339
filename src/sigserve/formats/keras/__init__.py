"""Read the Keras files of every era, without Keras."""
