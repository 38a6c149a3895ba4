"""The ways in which a case can fail. Deviation files and reports use these names.

They are listed from the worst to the least.
"""

KINDS = {
    "values": "an element has the wrong value",
    "layout": "a device holds another tile than the requirement demands",
    "label": "the reported sharding disagrees with the shards",
    "replicas": "the holders of a tile do not have replica ids 0 to r-1",
    "shards": "a shard is missing, repeated, or not of the size that its indices say",
    "shape": "the tensor has the wrong shape",
    "dtype": "the tensor or a shard has the wrong dtype",
    "result": "something other than a tensor's contents is wrong, such as a flag or a None",
    "snapshot": "an expecttest snapshot differs (in reports of release 0.1 only)",
    "raises": "the backend raised an exception",
    "crash": "the worker died",
    "timeout": "the worker did not answer in time",
    "zero_sign": "the values are right, but data movement changed the sign of a zero",
}

HEADLINES = {
    **dict.fromkeys(KINDS, "Wrong result, with no error"),
    **dict.fromkeys(("layout", "label", "replicas", "shards"), "Wrong layout"),
    "values": "Wrong values, with no error",
    "zero_sign": "A zero changed its sign",
    "raises": "Exception",
    "crash": "Crash",
    "timeout": "Hang",
}
