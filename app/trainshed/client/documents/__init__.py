"""Internal. The server's documents.

They are not the server's own types, because a client must keep working against a newer server: fields that
it does not know are kept as they come, and states are open strings. What merely echoes part of a request,
such as a solver's `spec`, stays the dictionary that a request takes.

A field that is added after a release needs a default, so that a newer client reads an older server too.
"""
