"""The cluster over HTTP. It holds no key: the server verifies the token of every request."""
