"""The config. `parsing` reads YAML and values as people type them, and `node` merges them.

`checks` compares the keys with each other, and `keywords` checks flags and keywords. `roles` says what each key has a
say in, and `resuming` what may change when a run goes on. `saved` writes a run's config.
"""
