"""Thread of Thought, for the method `thot`, the setting `all`, RATT and long conversations."""
