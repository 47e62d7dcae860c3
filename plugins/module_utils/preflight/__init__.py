"""Whether a host is able to serve. Nothing here changes it."""
