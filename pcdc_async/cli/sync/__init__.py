"""The parts of `sync`, which makes a config from two addresses and runs it."""
