"""A fork server and its workers. Nothing here knows about sharding.

pytest - supervisor - server - workers

The server imports a service once, and forks workers on request. The supervisor only waits for
pytest to end, however that happens, then kills the rest and deletes their folder.
"""
