"""Running jobs on clusters. `syclone.reframe` is the public way in."""
