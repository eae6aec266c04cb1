"""The serial line: its wire format, the server on the device and the client on the host."""
