"""Make the programs of a bundle. This needs TensorFlow, and runs in a helper process.

`maker` leads one signature through the steps: `parsing` cuts a tf.Example parser off it, `cases` makes up
requests, `judging` finds the inputs on which a converted file agrees, `tiers` times the files, and
`messages` records TensorFlow's words for bad requests.
"""
