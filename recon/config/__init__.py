"""The config. `parsing` reads YAML and values as people type them, and `node` merges and checks them.

`keywords` does that for flags and keywords.
`roles` says what each key has a say in, and `resuming` what may change when a run goes on. `saved` writes a run's
config.
"""
