"""The config. `parsing` reads YAML and values as people type them, and `node` merges and checks them.

`resuming` says what may change when a run goes on.
"""
