"""The device's side: `pelm serve`."""
