pytest_plugins = ["spmd_conformance.plugin"]
