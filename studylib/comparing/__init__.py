"""Is B faster than A? Now, in turns; or from two output folders."""
