"""Map a function of one fit over a batch: buffers, threads, compiling and devices."""
