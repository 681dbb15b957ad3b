"""Small crawls that install every hook and see each one fire. `self_test.py` runs them.

They load nothing of the project, and can reach no server: a middleware answers their requests,
HTTP has no download handler, and their Redis address is not a socket.
"""
