"""The REST API. A route takes typed dependencies, calls one operation and returns a declared shape."""
