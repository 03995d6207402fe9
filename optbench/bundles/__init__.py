"""Users' code as files: finding, hashing and packing it. Nothing here runs it for a server."""
