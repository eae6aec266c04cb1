"""Where events go. Each kind of output is one file, and `queued` gives each output a thread of its own."""
