"""Workers on Ray, the wire between them, and a context that spans them."""
