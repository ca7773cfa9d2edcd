"""Whether a capture is keeping up, and if not, why. `status` and the HTTP listener share this."""
