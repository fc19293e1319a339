"""Speed and memory, as ratios within one interleaved run."""
