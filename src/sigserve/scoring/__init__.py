"""Tables in, tables out: read rows, feed them to a `Runner`, and write what it answers."""
