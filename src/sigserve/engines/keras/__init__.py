"""Build a Keras file's layers, load its weights and trace its graph. These modules import TensorFlow."""
