"""Each kernel's tile fields and legality rules. Its config struct asserts the same rules."""
