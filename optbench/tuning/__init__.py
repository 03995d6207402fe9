"""Which runs a job trains next, as pure functions of its finished results."""
