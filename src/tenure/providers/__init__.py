"""Who runs which node, and how: the provider contract and the providers that come built in."""
