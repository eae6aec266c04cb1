"""The device's side of the line: `pelm serve`."""
