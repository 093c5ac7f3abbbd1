# qk-profile
